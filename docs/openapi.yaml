openapi: 3.0.3
info:
  title: blkd
  version: "1"
  description: >
    The control API, on a unix socket and optionally over TCP. api.md explains jobs, limits and the sparse
    stream, and glossary.md the terms. Unknown fields and query parameters are refused. In a reply, a value that
    does not apply is null. tenants.md says which routes and names a tenant may use, and what it is not shown.
servers:
  - url: http://blkd
security:
  - {}
  - token: []

paths:
  /metrics:
    get:
      operationId: getMetrics
      summary: Returns the node's metrics for Prometheus.
      responses:
        "200": {description: Prometheus text., content: {text/plain: {schema: {type: string}}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/health:
    get:
      operationId: getHealth
      summary: Reports whether the node is serving.
      description: It answers 200 even if the store is down or commits fail. `health` is then `degraded`.
      responses:
        "200":
          description: The node is serving.
          content:
            application/json:
              schema:
                type: object
                required: [health]
                properties:
                  health: {$ref: "#/components/schemas/Health"}
                  commit_problem: {type: string, nullable: true, description: "Why commits fail, as in the node's status."}
        default: {$ref: "#/components/responses/Error"}
  /v1/status:
    get:
      operationId: getStatus
      summary: Describes the node, its store, its cache and its memory.
      description: It never waits for the store. A tenant gets only the node's name and health, and its own terms.
      responses:
        "200":
          description: The status.
          content:
            application/json:
              schema: {oneOf: [{$ref: "#/components/schemas/TenantStatus"}, {$ref: "#/components/schemas/Status"}]}
        default: {$ref: "#/components/responses/Error"}
  /v1/events:
    get:
      operationId: followEvents
      summary: Follows what happens on the node, one JSON object to a line.
      description: The reply goes on until `timeout`, or until the client hangs up. events.md explains each type.
      parameters:
        - name: after
          in: query
          description: Begin after the event with this id, or with 0 at the daemon's start. The default is the next event.
          schema: {type: string}
        - name: follow
          in: query
          description: With false, the reply ends after the events so far, and `after` defaults to 0.
          schema: {type: boolean, default: true}
        - {$ref: "#/components/parameters/Timeout"}
      responses:
        "200": {description: The events., content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/Event"}}}}
        default: {$ref: "#/components/responses/Error"}

  /v1/volumes:
    get:
      operationId: listVolumes
      summary: Lists volumes in order of name, a page at a time.
      description: While the store is down, it lists only the volumes that this node holds, and sets `local_only`.
      parameters: &listing
        - {name: prefix, in: query, schema: {type: string}}
        - {name: label, in: query, description: "Only those with this label, given as KEY or KEY=VALUE.", schema: {type: string}}
        - {name: owner, in: query, description: Only volumes that the node with this name or id owns., schema: {type: string}}
        - {name: after, in: query, description: "Start after this name. Pass the previous page's `next`.", schema: {type: string}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 10000, default: 1000}}
        - {name: local, in: query, description: "List only what this node holds, without asking the store.", schema: {type: boolean}}
        - {name: stats, in: query, description: "Add each attachment's latencies, tiers and waits, which make the reply larger.", schema: {type: boolean}}
        - {$ref: "#/components/parameters/Timeout"}
      responses:
        "200": {$ref: "#/components/responses/Items"}
        default: {$ref: "#/components/responses/Error"}
  /v1/volumes/{ref}:
    parameters: &on_ref
      - {$ref: "#/components/parameters/Ref"}
      - {$ref: "#/components/parameters/Timeout"}
    get:
      operationId: getVolume
      summary: Describes one volume, snapshot or sandbox snapshot.
      responses:
        "200": {$ref: "#/components/responses/Item"}
        default: {$ref: "#/components/responses/Error"}
    put:
      operationId: createVolume
      summary: Creates an empty volume.
      description: Repeating it with the same size and durability answers 200. Any other use of the name gets 409.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              allOf:
                - {$ref: "#/components/schemas/Settings"}
                - type: object
                  required: [size_bytes]
                  properties:
                    size_bytes: {$ref: "#/components/schemas/Size"}
                    ephemeral: {type: boolean, description: "Known only to this node, like an ephemeral fork. The store is not asked."}
      responses:
        "201": {$ref: "#/components/responses/Item"}
        "200": {$ref: "#/components/responses/Item"}
        default: {$ref: "#/components/responses/Error"}
    patch:
      operationId: updateVolume
      summary: Changes a volume's settings.
      description: Settings that are left out stay as they are.
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Settings"}}}}
      responses:
        "200": {$ref: "#/components/responses/Item"}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: removeVolume
      summary: Removes a volume or a snapshot.
      description: Its forks are not affected. The space in the store is freed by a later gc.
      parameters: &removal
        - {name: force, in: query, description: Disconnect guests and discard writes that the store lacks., schema: {type: boolean}}
        - {name: recursive, in: query, description: Remove a volume's snapshots too., schema: {type: boolean}}
      responses:
        "200": {$ref: "#/components/responses/Removed"}
        default: {$ref: "#/components/responses/Error"}
  /v1/remove:
    post:
      operationId: removeMany
      summary: Removes several volumes or snapshots.
      description: All are checked before any is removed. `force` and `recursive` mean the same as when removing one.
      parameters: &long
        - {$ref: "#/components/parameters/Timeout"}
        - {$ref: "#/components/parameters/Async"}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [refs]
              properties:
                refs: {type: array, items: {type: string}, minItems: 1, maxItems: 10000}
                force: {type: boolean}
                recursive: {type: boolean}
      responses:
        "200": {$ref: "#/components/responses/Removed"}
        "202": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Error"}
  /v1/remove-labelled:
    post:
      operationId: removeLabelled
      summary: Removes every volume and sandbox snapshot that has a label.
      description: >
        Each is removed only if it still has the label then. One that fails does not stop the others. If the store
        cannot be listed, nothing is removed. A tenant removes only its own names.
      parameters: *long
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [label]
              properties:
                label: {type: string, description: "KEY=VALUE, with neither of them empty."}
                prefix: {type: string, description: Remove only the names that start with this text.}
                force: {type: boolean}
                recursive: {type: boolean}
                dry_run: {type: boolean, description: "List in `removed` all that have the label, and change nothing."}
      responses:
        "200":
          description: Every volume has been tried. Some may have failed.
          content:
            application/json:
              schema:
                type: object
                required: [removed, failed, dry_run]
                properties:
                  removed: {type: array, items: {type: string}}
                  failed:
                    type: array
                    items: {type: object, required: [ref, reason], properties: {ref: {type: string}, reason: {type: string}}}
                  dry_run: {type: boolean}
        "202": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Error"}
  /v1/volumes/{volume}/resize:
    parameters: &on_volume
      - {$ref: "#/components/parameters/Volume"}
      - {$ref: "#/components/parameters/Timeout"}
    post:
      operationId: resizeVolume
      summary: Grows a volume, even while a guest is using it.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [size_bytes]
              properties:
                size_bytes: {$ref: "#/components/schemas/Size"}
      responses:
        "200": {$ref: "#/components/responses/Item"}
        default: {$ref: "#/components/responses/Error"}
  /v1/volumes/{volume}/checkpoint:
    parameters: *on_volume
    post:
      operationId: checkpointVolume
      summary: Waits until the store holds every write acknowledged so far.
      parameters: &async
        - {$ref: "#/components/parameters/Async"}
      responses:
        "200": {$ref: "#/components/responses/Done"}
        "202": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Error"}

  /v1/volumes/{ref}/attachment:
    parameters: *on_ref
    put:
      operationId: attachVolume
      summary: Serves a volume or a snapshot on a vhost-user-blk socket.
      description: Unless it is exclusive, repeating it with the same options succeeds. A snapshot is always attached read-only.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                path: {type: string, description: An absolute path for the socket.}
                mode: {type: string, description: "The socket's permissions in octal, such as 0660."}
                group: {type: integer, description: The socket's group id.}
                read_only: {type: boolean}
                force: {type: boolean, description: "Take the volume from its owner, whose writes since its last checkpoint are left behind."}
                if_epoch: {type: integer, description: "Fail with `fenced` unless this is still the volume's epoch."}
                incoming: {type: boolean, description: "Listen at once, and serve when the volume is handed to this node. It excludes `read_only`, `force` and `if_epoch`."}
                exclusive: {type: boolean, description: "Fail with `busy` if it is attached already. Without `path`, the socket gets a name that no other attachment has."}
                hot_set: {type: boolean, default: true, description: "With false, the hot set is neither prefetched nor learnt, and nothing is fetched around a miss. It is for a client that does not boot from the disk."}
      responses:
        "200":
          description: The disk is being served.
          content:
            application/json:
              schema:
                type: object
                required: [ref, path, read_only, epoch, fenced_node, recovered_at]
                properties:
                  ref: {type: string}
                  path: {type: string}
                  read_only: {type: boolean}
                  epoch: {type: integer}
                  fenced_node: {type: string, nullable: true, description: "The node that `force` took the volume from."}
                  recovered_at: {$ref: "#/components/schemas/Instant"}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: detachVolume
      summary: Stops serving a disk, uploads its last writes, and gives up ownership of it.
      description: If the request times out, the volume stays `detaching`, and the node finishes the work by itself.
      parameters:
        - {$ref: "#/components/parameters/Async"}
        - {name: path, in: query, description: "Do nothing, and succeed, unless the disk is attached at this path.", schema: {type: string}}
      responses:
        "200": {$ref: "#/components/responses/Done"}
        "202": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Error"}
  /v1/volumes/{volume}/handover:
    parameters: *on_volume
    post:
      operationId: handOverVolume
      summary: Copies a volume ahead, and offers it to another node once its front end stops its rings or hangs up.
      description: |
        If the guest goes on running here, the volume is taken back and the request fails with `busy`. A job's phase is
        `waiting for the guest to stop` once little is left to copy. Repeating a request that has succeeded succeeds.
      parameters: *async
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [to]
              properties:
                to: {type: string, description: The other node's name or id.}
      responses:
        "200":
          description: The store has every write, and names the other node as the owner.
          content:
            application/json:
              schema:
                type: object
                required: [ref, to, claimed]
                properties:
                  ref: {type: string}
                  to: {type: string, description: The other node's name.}
                  claimed: {type: boolean, description: "If false, that node has not claimed the volume within 3 s, and this one can still take it back."}
        "202": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Error"}

  /v1/volumes/{volume}/snapshots:
    parameters:
      - {$ref: "#/components/parameters/Volume"}
    get:
      operationId: listSnapshots
      summary: Lists a volume's snapshots in order of name, a page at a time.
      parameters: *listing
      responses:
        "200": {$ref: "#/components/responses/Items"}
        default: {$ref: "#/components/responses/Error"}
  /v1/volumes/{volume}/snapshots/{snapshot}:
    parameters: &on_snapshot
      - {$ref: "#/components/parameters/Volume"}
      - {name: snapshot, in: path, required: true, schema: {type: string}}
      - {$ref: "#/components/parameters/Timeout"}
    get:
      operationId: getSnapshot
      summary: Describes one snapshot.
      responses:
        "200": {$ref: "#/components/responses/Item"}
        default: {$ref: "#/components/responses/Error"}
    put:
      operationId: createSnapshot
      summary: Takes a snapshot.
      description: Repeating it answers 200 with the existing snapshot, or 409 if the request gives other labels.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                labels: {$ref: "#/components/schemas/Labels"}
                wait: {type: boolean, description: Answer only when the store has the snapshot.}
      responses:
        "201": {$ref: "#/components/responses/Item"}
        "200": {$ref: "#/components/responses/Item"}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: removeSnapshot
      summary: Removes a snapshot.
      parameters: *removal
      responses:
        "200": {$ref: "#/components/responses/Removed"}
        default: {$ref: "#/components/responses/Error"}
  /v1/volumes/{volume}/snapshots/{snapshot}/rollback:
    parameters: *on_snapshot
    post:
      operationId: rollBackVolume
      summary: Restores a volume's data and size from one of its snapshots.
      description: Later snapshots are kept. It is refused while a guest is connected.
      responses:
        "200": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Error"}
  /v1/snapshots:
    post:
      operationId: createSnapshots
      summary: Takes snapshots of several volumes at one instant.
      description: Each of `refs` is VOLUME@NAME. If any of them exists, none is taken.
      parameters: *long
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [refs]
              properties:
                refs: {type: array, items: {type: string}, minItems: 1, maxItems: 64}
                labels: {$ref: "#/components/schemas/Labels"}
                wait: {type: boolean, description: Answer only when the result is in the store.}
      responses:
        "201": {$ref: "#/components/responses/Items"}
        "202": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Error"}
  /v1/volumes/{ref}/forks:
    parameters: *on_ref
    post:
      operationId: forkVolume
      summary: Makes writable copies of a volume or a snapshot.
      description: Give either `names`, or a `count` of forks whose names are to be generated.
      parameters: *async
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                names: {type: array, items: {type: string}, minItems: 1, maxItems: 10000}
                count: {type: integer, minimum: 1, maximum: 10000}
                request_id: {type: string, description: "Makes a retry safe, as the same id yields the same forks. Up to 128 bytes."}
                labels: {$ref: "#/components/schemas/Labels"}
                expires_in_seconds: {$ref: "#/components/schemas/Duration"}
                ephemeral: {type: boolean, description: "Known only to this node, until it is snapshotted, checkpointed or drained."}
                wait: {type: boolean, description: Answer only when the result is in the store.}
      responses:
        "201":
          description: The names of the forks.
          content:
            application/json:
              schema:
                type: object
                required: [names]
                properties:
                  names: {type: array, items: {type: string}}
        "202": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Error"}

  /v1/sandboxes/{ref}/reservation:
    parameters: *on_ref
    post:
      operationId: reserveSandboxSnapshot
      summary: Claims the name of a sandbox snapshot before the guest is paused.
      description: >
        This makes all the requests to the store that taking the snapshot would need, so that the pause is short. A
        reservation is not listed, and lapses after ten minutes. If the name exists the answer is 409, unless it names
        a series and `keep` is given. If `parts` is given, their disks must exist.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                parts: &parts
                  type: array
                  minItems: 1
                  maxItems: 32
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string, maxLength: 32, description: "The part's name, which begins with a letter."}
                      ref: {type: string}
                      socket: {type: string, description: "Instead of `ref`, the socket on which this node serves the disk."}
                keep: &keep {type: integer, minimum: 1, maximum: 1000, description: "Make it a series, and keep this many."}
                writer: &writer
                  type: string
                  maxLength: 32
                  description: >
                    The id under which the caller has claimed the series. The request fails with `superseded` unless
                    that is still its writer. Without it, a series that has ever been claimed refuses too.
                if_latest: &if_latest
                  type: string
                  description: Fail with `superseded` unless the latest snapshot of the series has this `id`.
      responses:
        "200": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Error"}
  /v1/sandboxes/{ref}:
    parameters: *on_ref
    post:
      operationId: createSandboxSnapshot
      summary: Takes a sandbox snapshot, or the next one of a series.
      description: A sandbox snapshot saves several volumes, called its parts, at one instant and under one name.
        With `writer`, the series keeps those of its labels that are not given again.
      parameters: *async
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [parts]
              properties:
                parts: *parts
                keep: *keep
                writer: *writer
                if_latest: *if_latest
                first: {type: boolean, description: "Fail with `exists` unless the name is new. `writer` becomes its writer."}
                state:
                  type: string
                  enum: [running, stopped, moving, offered]
                  description: The writer's state from this snapshot on; by default `running`.
                to: {type: string, description: "For `moving` and `offered`, the node that is to take over."}
                labels: {$ref: "#/components/schemas/Labels"}
                wait: {type: boolean, description: Answer only when the result is in the store.}
      responses:
        "201": {$ref: "#/components/responses/Item"}
        "202": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Error"}
  /v1/sandboxes/{ref}/writer:
    parameters: *on_ref
    get:
      operationId: getSeriesWriter
      summary: Tells who may add to a series of sandbox snapshots. It always asks the store.
      responses:
        "200": &series_writer
          description: The series' writer and its latest snapshot.
          content:
            application/json:
              schema:
                type: object
                required: [epoch, writer, state, to, incoming, busy, number, latest]
                properties:
                  epoch: {type: integer, description: "Rises with each claim. While it is 0, anyone may add."}
                  writer: {type: string, nullable: true}
                  state:
                    type: string
                    nullable: true
                    description: "`running`, `stopped`, or a step of a move: `moving`, `ready`, `offered` or `declined`."
                  to: {type: string, nullable: true, description: "The node that the sandbox is moving to, or has come to by a move."}
                  incoming: {type: boolean, description: Whether that is this node.}
                  busy: {type: boolean, description: "A node is taking or uploading a snapshot, or died while it did."}
                  number: {type: integer, description: Of the latest snapshot.}
                  latest: {type: string, description: That snapshot's id.}
        default: {$ref: "#/components/responses/Error"}
    put:
      operationId: claimSeries
      summary: Starts a new epoch of a series, in which only the caller may add to it.
      description: >
        It answers once the store has the claim. No earlier writer can add a snapshot after that, not even one that
        its node has taken and not yet uploaded. Without `force`, it fails with `busy` while the series is busy or
        offered. Repeating a claim succeeds.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [writer]
              properties:
                writer: {type: string, maxLength: 32, description: "A random id, which no other claim has used."}
                if_latest: *if_latest
                if_writer:
                  type: string
                  maxLength: 32
                  description: Fail with `superseded` unless this is the series' writer. Empty means that it has none.
                force: {type: boolean}
                incoming:
                  type: boolean
                  description: Fail with `superseded` unless the snapshot `if_latest` is offered to this node.
      responses:
        "200": *series_writer
        default: {$ref: "#/components/responses/Error"}
    patch:
      operationId: setSeriesState
      summary: Changes the state of a series' writer, and answers once the store has that.
      description: >
        With `writer`, `running` takes back an offer, and `stopped` says that no more snapshots will come. With
        `if_latest`, the node that the sandbox is moving to answers `moving` with `ready`, or `offered` with `declined`.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [state]
              properties:
                state: {type: string, enum: [running, stopped, ready, declined]}
                writer: *writer
                if_latest: *if_latest
      responses:
        "200": *series_writer
        default: {$ref: "#/components/responses/Error"}
  /v1/sandboxes/{ref}/forks:
    parameters: *on_ref
    post:
      operationId: forkSandboxSnapshot
      summary: Forks all parts of a sandbox snapshot, which is NAME or NAME@NUMBER.
      description: >
        Either every part is forked or none is. In the reply, each part's `volume` is the name of its fork. Each fork
        gets its disk's limits, its labels unless some are given, and its automatic snapshots unless it is ephemeral.
      parameters: *async
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                ephemeral: {type: boolean}
                expires_in_seconds: {$ref: "#/components/schemas/Duration"}
                labels: {$ref: "#/components/schemas/Labels"}
                parts:
                  type: object
                  description: Other settings for single parts, by name. A name that is not one of the parts is ignored.
                  additionalProperties:
                    type: object
                    properties:
                      ephemeral: {type: boolean}
                      expires_in_seconds: {$ref: "#/components/schemas/Duration"}
      responses:
        "201": {$ref: "#/components/responses/Item"}
        "202": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Error"}
  /v1/volumes/{ref}/hot:
    parameters: *on_ref
    get:
      operationId: getHotSet
      summary: Returns a disk's hot set, which is the ranges that its guests read as they start.
      responses:
        "200":
          description: The hot set, in order of offset.
          content:
            application/json:
              schema:
                type: object
                required: [ranges]
                properties:
                  ranges: &ranges
                    type: array
                    description: Pairs of an offset and a length, in bytes.
                    items: {type: array, items: {type: integer}, minItems: 2, maxItems: 2}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: addToHotSet
      summary: Adds ranges to the hot set of one part of a sandbox snapshot, or a guess to that of any detached disk.
      description: Give at most 20,000 ranges, in the order in which the guest first used them.
      parameters: *async
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                ranges: *ranges
                from: {type: string, description: Also add what this fork on this node has read since it was attached.}
                guess:
                  type: boolean
                  description: The ranges are predicted. The first boot replaces them, and they change no set that a boot has recorded.
      responses:
        "200": {$ref: "#/components/responses/Done"}
        "202": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Error"}

  /v1/volumes/{ref}/image:
    parameters: *on_ref
    put:
      operationId: importImage
      summary: Creates a volume from the image in the body.
      description: It answers when the volume is durable. An import that does not finish leaves no volume.
      parameters:
        - name: format
          in: query
          description: Without it the body is taken as raw, but is refused if it looks like qcow2, gzip or the like.
          schema: {type: string, enum: [raw, sparse]}
        - {name: size_bytes, in: query, description: "The volume's size, if it is to be larger than the image.", schema: {type: string}}
        - {name: durability, in: query, schema: {$ref: "#/components/schemas/Durability"}}
        - {name: base, in: query, description: "A REF whose lineage the volume joins, and whose blocks it shares.", schema: {type: string}}
        - {name: dedup, in: query, schema: {type: string, enum: ["on", "off"]}}
        - {name: key_id, in: query, schema: {type: string}}
        - {name: labels, in: query, description: A JSON object., schema: {type: string}}
        - {name: expires_in_seconds, in: query, description: "As in Settings, like those below.", schema: {type: string}}
        - {name: snapshot_every_seconds, in: query, schema: {type: string}}
        - {name: snapshot_keep, in: query, schema: {type: integer}}
        - {name: iops_limit, in: query, schema: {type: integer}}
        - {name: bandwidth_limit_bytes, in: query, schema: {type: string}}
        - {name: dirty_limit_bytes, in: query, schema: {type: string}}
      requestBody: {required: true, content: {application/octet-stream: {schema: {type: string, format: binary}}}}
      responses:
        "201": {$ref: "#/components/responses/Item"}
        default: {$ref: "#/components/responses/Error"}
    get:
      operationId: exportImage
      summary: Returns a disk's contents at one instant, even if it is attached.
      description: >
        The header Blkd-Size-Bytes gives the size of the disk, and ETag names its contents. Like every GET, it can be
        sent as HEAD, which returns only the headers.
      parameters:
        - {name: format, in: query, schema: {type: string, enum: [raw, sparse], default: raw}}
        - &instant {name: instant, in: query, description: An open instant of the disk., schema: {type: string}}
        - {name: Range, in: header, description: "One range of a raw image: bytes=FIRST-LAST, FIRST- or -COUNT.", schema: {type: string}}
        - {name: If-Range, in: header, description: "Unless the disk has this ETag, send all of it.", schema: {type: string}}
        - {name: If-Match, in: header, description: Fail with 412 unless the disk has one of these ETags., schema: {type: string}}
        - {name: If-None-Match, in: header, description: Answer 304 if the disk has one of these ETags., schema: {type: string}}
      responses:
        "200":
          description: The image. If a raw image is shorter than its Content-Length, the export has failed.
          content: {application/octet-stream: {schema: {type: string, format: binary}}}
        "206":
          description: The bytes that Content-Range names. If they are fewer than Content-Length, the read has failed.
          content: {application/octet-stream: {schema: {type: string, format: binary}}}
        "304": {description: The disk has an ETag that If-None-Match lists.}
        default: {$ref: "#/components/responses/Error"}
  /v1/volumes/{ref}/instants:
    parameters: *on_ref
    post:
      operationId: openInstant
      summary: Keeps a disk as it is now, for later requests to read.
      description: The instant ends after 5 minutes without use, after 256 others have been used, or when the daemon stops.
      responses:
        "201":
          description: The instant. Pass its id as `instant` to the image, extents and diff routes.
          content:
            application/json:
              schema:
                type: object
                required: [instant, etag, size_bytes]
                properties:
                  instant: {type: string}
                  etag: {type: string, description: "As in the image's ETag header, with the quotes."}
                  size_bytes: {type: integer}
        default: {$ref: "#/components/responses/Error"}
  /v1/volumes/{ref}/instants/{instant}:
    parameters:
      - {$ref: "#/components/parameters/Ref"}
      - {name: instant, in: path, required: true, schema: {type: string}}
      - {$ref: "#/components/parameters/Timeout"}
    delete:
      operationId: closeInstant
      summary: Ends an instant.
      description: It succeeds if the instant has ended already.
      responses:
        "200": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Error"}
  /v1/volumes/{ref}/extents:
    parameters: *on_ref
    get:
      operationId: listExtents
      summary: Lists a disk's ranges and where the data of each is, a page at a time.
      parameters:
        - &offset {name: offset_bytes, in: query, description: "Start here. Pass the previous page's `next_bytes`.", schema: {type: string}}
        - {name: end_bytes, in: query, schema: {type: string}}
        - *instant
        - &limit {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 100000, default: 10000}}
      responses:
        "200":
          description: One page. `next_bytes` is null on the last.
          content:
            application/json:
              schema:
                type: object
                required: [extents, next_bytes]
                properties:
                  extents: {type: array, items: {$ref: "#/components/schemas/Extent"}}
                  next_bytes: {type: integer, nullable: true}
        default: {$ref: "#/components/responses/Error"}
  /v1/volumes/{ref}/diff:
    parameters: *on_ref
    get:
      operationId: diffVolumes
      summary: Lists the ranges in which two disks differ, a page at a time.
      parameters:
        - {name: to, in: query, required: true, schema: {type: string}}
        - *instant
        - {name: to_instant, in: query, description: "An open instant of `to`. Give both instants or neither.", schema: {type: string}}
        - *offset
        - *limit
      responses:
        "200":
          description: One page. `next_bytes` is null on the last.
          content:
            application/json:
              schema:
                type: object
                required: [changes, next_bytes]
                properties:
                  changes:
                    type: array
                    items:
                      type: object
                      required: [offset_bytes, length_bytes, kind]
                      properties:
                        offset_bytes: {type: integer}
                        length_bytes: {type: integer}
                        kind: {type: string, enum: [data, zero], description: "Whether `to` has data there, or a hole."}
                  next_bytes: {type: integer, nullable: true}
        default: {$ref: "#/components/responses/Error"}
  /v1/volumes/{ref}/verify:
    parameters: *on_ref
    post:
      operationId: verifyVolume
      summary: Reads a disk's data from the store and checks it.
      description: Damage is reported in a successful reply, not as an error.
      parameters: *async
      responses:
        "200":
          description: The result. `unsent_bytes` are not in the store yet, and so were not checked.
          content:
            application/json:
              schema:
                type: object
                required: [checked_bytes, unsent_bytes, damaged_bytes, damaged]
                properties:
                  checked_bytes: {type: integer}
                  unsent_bytes: {type: integer}
                  damaged_bytes: {type: integer}
                  damaged: {type: array, maxItems: 1000, items: {$ref: "#/components/schemas/Extent"}}
        "202": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Error"}
  /v1/volumes/{ref}/warm:
    parameters: *on_ref
    post:
      operationId: warmCache
      summary: Fetches a disk's data into this node's cache.
      description: It is refused at the start if the data cannot fit.
      parameters: *async
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                hot: {type: boolean, description: Fetch only the disk's hot set.}
                pin: {type: boolean, description: Keep the data cached until the disk is evicted or removed.}
                bandwidth_limit_bytes: {$ref: "#/components/schemas/Size"}
      responses:
        "200":
          description: The data is cached.
          content:
            application/json:
              schema:
                type: object
                required: [ref, bytes, fetched_bytes, pinned]
                properties:
                  ref: {type: string}
                  bytes: {type: integer}
                  fetched_bytes: {type: integer, description: The part that was not cached before.}
                  pinned: {type: boolean}
        "202": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Error"}
  /v1/volumes/{ref}/evict:
    parameters: *on_ref
    post:
      operationId: evictCache
      summary: Unpins a disk and drops its data from this node's cache.
      description: Data that another pin covers stays.
      parameters: *async
      responses:
        "200":
          description: How much was dropped.
          content:
            application/json:
              schema:
                type: object
                required: [ref, evicted_bytes]
                properties:
                  ref: {type: string}
                  evicted_bytes: {type: integer}
        "202": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Error"}
  /v1/volumes/{ref}/residency:
    parameters: *on_ref
    get:
      operationId: getResidency
      summary: Reports how much of a disk this node has cached, and the node's other figures for placement.
      responses:
        "200":
          description: The fields up to `owned_here` describe the disk, and the others the node.
          content:
            application/json:
              schema:
                type: object
                required: [ref, bytes, cached_bytes, hot_bytes, hot_cached_bytes, estimated, node, zone, region,
                           cache_bytes, free_cache_bytes, pinned_bytes, attachments]
                properties:
                  ref: {type: string}
                  bytes: {type: integer, description: "The disk's data, not counting holes."}
                  cached_bytes: {type: integer}
                  hot_bytes: {type: integer}
                  hot_cached_bytes: {type: integer}
                  estimated: {type: boolean, description: "`bytes` and `cached_bytes` are estimates."}
                  volume_id: {type: string, description: "The id of the volume or series, which its replicas share."}
                  as_of: {$ref: "#/components/schemas/Instant"}
                  series_epoch: {type: integer, description: "For a whole series, the epoch of its writer; otherwise 0."}
                  replica: {type: boolean, description: "A copy wrote it, and nothing has changed it since."}
                  in_use: {type: boolean, description: "It may have changed since `as_of`, when it was taken or last committed."}
                  epoch: {type: integer, description: Rises with each new owner of the volume.}
                  owner: {type: string, nullable: true, description: The name of the node that owns the volume.}
                  owned_here: {type: boolean}
                  store_down: {type: boolean, description: "The store does not answer, so the node has answered from memory."}
                  node: {type: string}
                  zone: {type: string, nullable: true}
                  region: {type: string, nullable: true}
                  cache_bytes: {type: integer}
                  free_cache_bytes: {type: integer}
                  pinned_bytes: {type: integer}
                  cordoned: {type: boolean, description: The node takes no new volumes.}
                  commit_problem: {type: string, nullable: true, description: Why this node should get no new volumes.}
                  attachments: {type: integer}
        default: {$ref: "#/components/responses/Error"}
  /v1/peer:
    get:
      operationId: answerPeer
      summary: Gives another node cached blocks and map pages, by address.
      description: Only nodes use this route. The data is encrypted if this node has a key.
      parameters:
        - {name: question, in: query, required: true, schema: {type: string}, description: The request in hex; see blkd/pack/peer_wire.h.}
      responses:
        "200":
          description: For each item asked for, its data, or nothing if this node lacks it.
          content:
            application/octet-stream: {schema: {type: string, format: binary}}
        default: {$ref: "#/components/responses/Error"}
  /v1/tree:
    get:
      operationId: getTree
      summary: Lists the lineage of one disk, or all lineages, depth first.
      description: A lineage is a tree of volumes and snapshots that descend from one another.
      parameters:
        - {name: ref, in: query, schema: {type: string}}
        - {$ref: "#/components/parameters/Timeout"}
      responses:
        "200":
          description: Parents come before their children.
          content:
            application/json:
              schema:
                type: object
                required: [items]
                properties:
                  items:
                    type: array
                    items:
                      type: object
                      required: [ref, id, state, parent, depth, created_at, own_bytes, shared_bytes]
                      properties:
                        ref: {type: string}
                        id: {type: string}
                        state: {$ref: "#/components/schemas/State"}
                        parent: {type: string, nullable: true}
                        depth: {type: integer}
                        created_at: {$ref: "#/components/schemas/Instant"}
                        own_bytes: {type: integer, description: Data that differs from the parent's.}
                        shared_bytes: {type: integer, description: Data that is shared with the parent.}
        default: {$ref: "#/components/responses/Error"}

  /v1/usage:
    post:
      operationId: getUsage
      summary: Reports the space that each volume takes in the store.
      description: >
        It counts only what has been committed. It changes nothing, so the read-only token may call it. A tenant gets its
        own volumes, counted as if the store had only those and the shared ones, and null for the totals of the store.
      parameters: *long
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                label:
                  type: string
                  description: >
                    KEY adds `groups`. KEY=VALUE does too, and leaves only the volumes with that label in `items` and
                    `groups`. The totals stay those of all volumes.
                sort: {type: string, enum: [name, cost], default: name, description: "`cost` puts the largest `own_bytes` first."}
      responses:
        "200":
          description: "`stored_bytes` is the sum of `own_bytes`, `shared_bytes` and `other_bytes`."
          content:
            application/json:
              schema:
                type: object
                required: [items, packs, stored_bytes, own_bytes, shared_bytes, other_bytes]
                properties:
                  items:
                    type: array
                    items:
                      type: object
                      required: [ref, kind, size_bytes, data_bytes, own_bytes]
                      properties:
                        ref: {type: string}
                        kind: {type: string, enum: [volume, sandbox]}
                        size_bytes: {type: integer}
                        data_bytes: {type: integer, description: "The disk's data, not counting holes."}
                        own_bytes: {type: integer, description: Stored bytes that only this volume and its snapshots use.}
                        deduplicated_bytes: {type: integer, description: "Data that it has not had to upload since it was made, before compression."}
                  groups:
                    type: array
                    description: The sums of the items that have each value of the label.
                    items:
                      type: object
                      required: [value, volumes, size_bytes, data_bytes, own_bytes, deduplicated_bytes]
                      properties:
                        value: {type: string, nullable: true, description: Null for the volumes without the label.}
                        volumes: {type: integer}
                        size_bytes: {type: integer}
                        data_bytes: {type: integer}
                        own_bytes: {type: integer}
                        deduplicated_bytes: {type: integer}
                  packs: {type: integer, nullable: true}
                  stored_bytes: {type: integer, nullable: true}
                  own_bytes: {type: integer}
                  shared_bytes: {type: integer}
                  deduplicated_bytes: {type: integer, description: The sum over all volumes.}
                  other_bytes: {type: integer, nullable: true, description: "Garbage, uploads under way, and data that only a node still needs."}
        "202": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Error"}
  /v1/pack:
    post:
      operationId: inspectPack
      summary: Lists the frames of a pack, which is one object of data in the store.
      description: Each frame is checked if the node has its key. It changes nothing.
      parameters: *long
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [key]
              properties:
                key: {type: string, description: "The pack's key, as given by an extent's `pack`."}
                users: {type: boolean, description: "Read every volume's maps, to report `live_items`, `volume` and `shared`."}
      responses:
        "200":
          description: The pack's frames or, if gc has compacted it, the packs that they were moved to.
          content:
            application/json:
              schema:
                type: object
                required: [size_bytes, frames, moved_to]
                properties:
                  size_bytes: {type: integer}
                  moved_to: {type: array, items: {type: string}}
                  frames:
                    type: array
                    items:
                      type: object
                      required: [offset_bytes, length_bytes, kind, items, plain_bytes, compressed, key_id, problem]
                      properties:
                        offset_bytes: {type: integer}
                        length_bytes: {type: integer}
                        kind:
                          type: string
                          enum: [blocks, blob, unknown]
                          description: |
                            What the frame holds.
                            - `blocks`: blocks of a disk.
                            - `blob`: one larger item, such as a map page or a bundle of hot blocks.
                            - `unknown`: the frame could not be read; see `problem`.
                        items: {type: integer}
                        plain_bytes: {type: integer}
                        compressed: {type: boolean}
                        key_id: {type: string, nullable: true}
                        first_in: {type: string, nullable: true, description: The pack that the data was first written to.}
                        problem: {type: string, nullable: true}
                        live_items: {type: integer}
                        volume: {type: string, nullable: true, description: "The first volume, by name, that uses the frame."}
                        shared: {type: boolean}
        "202": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Error"}
  /v1/gc:
    post:
      operationId: collectGarbage
      summary: Deletes unused data from the store, and compacts packs that are partly unused.
      description: >
        Objects younger than `grace_seconds` are spared; the default is the daemon's --gc-grace. It is safe beside
        guests and other commands, with any grace. Do not run it while another tool copies the bucket, or before
        fenced volumes are rescued.
      parameters: *long
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                grace_seconds: {$ref: "#/components/schemas/Duration"}
                dry_run: {type: boolean, description: Only report what would be freed.}
      responses:
        "200":
          description: "`packs`, `stored_bytes` and `live_bytes` describe the store before the run."
          content:
            application/json:
              schema:
                type: object
                required: [packs, stored_bytes, live_bytes, deleted_packs, compacted_packs, freed_bytes,
                           expired_volumes, dry_run]
                properties:
                  packs: {type: integer}
                  stored_bytes: {type: integer}
                  live_bytes: {type: integer}
                  deleted_packs: {type: integer}
                  compacted_packs: {type: integer}
                  freed_bytes: {type: integer}
                  expired_volumes: {type: integer}
                  warnings: {type: array, items: {type: string}, description: "For example, that the store is still full."}
                  dry_run: {type: boolean}
        "202": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Error"}
  /v1/copy:
    post:
      operationId: copy
      summary: Copies volumes and sandbox snapshots to another store, sending only what that lacks.
      description: >
        docs/copying.md describes replicas. Over TCP, and on a --read-only daemon, `to` must be one of the daemon's
        --copy-to. With `follow` it goes on until it is cancelled, so run it as a job: the `phase` of its progress is
        `current` while the replicas are, and `behind` after a pass that failed.
      parameters: *long
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [to]
              properties:
                to: {type: string, description: "file:///DIR or s3://BUCKET/PREFIX, which may end in ?profile=NAME."}
                refs: {type: array, items: {type: string}, description: A snapshot stands for its whole volume.}
                all: {type: boolean, description: "Every volume and sandbox snapshot, in place of `refs`."}
                key_id: {type: string, description: "Encrypt the copies with this key, one of the status's `key_ids`."}
                follow: {type: boolean, description: Keep the replicas current.}
                interval_seconds: {$ref: "#/components/schemas/Duration"}
      responses:
        "200":
          description: Every replica is durable in the other store.
          content:
            application/json:
              schema:
                type: object
                required: [to, copied_volumes, unchanged_volumes, pending_volumes, data_bytes, sent_bytes]
                properties:
                  to: {type: string}
                  copied_volumes: {type: integer}
                  unchanged_volumes: {type: integer}
                  pending_volumes: {type: integer, description: "Left out by `all`, as they have had no checkpoint."}
                  data_bytes: {type: integer, description: "The blocks that were sent, before compression."}
                  sent_bytes: {type: integer, description: "The packs that were written, with maps and hot sets."}
        "202": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Error"}
  /v1/drain:
    post:
      operationId: drainNode
      summary: Detaches every disk on this node, uploads all writes, and gives up ownership of every volume.
      parameters: *long
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                wait:
                  type: boolean
                  description: >
                    Detach nothing until no disk has a guest. The node is cordoned until the command ends.
      responses:
        "200": {description: The node is drained., content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}}
        "202": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Error"}
  /v1/cordon:
    post:
      operationId: cordonNode
      summary: Makes this node refuse new volumes, also after a restart. It needs no store.
      parameters:
        - {$ref: "#/components/parameters/Timeout"}
      responses:
        "200": {description: The node is cordoned., content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/uncordon:
    post:
      operationId: uncordonNode
      summary: Ends a cordon. A drain with `wait` keeps the node cordoned until that drain ends.
      parameters:
        - {$ref: "#/components/parameters/Timeout"}
      responses:
        "200": {description: The cordon has ended., content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/nodes:
    get:
      operationId: listNodes
      summary: Lists every node that has a record in the store, in order of name.
      parameters:
        - {$ref: "#/components/parameters/Timeout"}
      responses:
        "200":
          description: The nodes.
          content:
            application/json:
              schema:
                type: object
                required: [nodes]
                properties:
                  nodes:
                    type: array
                    items:
                      type: object
                      required: [name, id, state, cordoned, version, volumes, written_at]
                      properties:
                        name: {type: string}
                        id: {type: string}
                        state: {type: string, enum: [active, retiring, retired], description: A dead node is active until it is retired.}
                        cordoned: {type: boolean}
                        version: {type: string, nullable: true, description: Null for a release that does not record it.}
                        zone: {type: string, nullable: true}
                        url: {type: string, nullable: true, description: Where its peers reach it.}
                        volumes: {type: integer, description: The volumes that it owns.}
                        attached_volumes: {type: integer, description: Those of them that it has attached for writing.}
                        written_at:
                          type: string
                          format: date-time
                          nullable: true
                          description: The latest write of its record or of a volume that it owns. An idle node writes nothing.
                        self: {type: boolean, description: It is the node that answers.}
        default: {$ref: "#/components/responses/Error"}
  /v1/nodes/{node}/recover:
    parameters:
      - {name: node, in: path, required: true, description: The dead node's name or its id., schema: {type: string}}
    post:
      operationId: recoverNode
      summary: Attaches here, from their last checkpoints, the volumes that a dead node had attached for writing.
      description: >
        It fails with `busy`, and takes nothing, if that node answers at its URL or is seen writing to the store. It may
        be repeated, and may run on several nodes at once: each volume goes to one of them.
      parameters: *long
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                prefix: {type: string, description: Recover only the names that start with this text.}
                force: {type: boolean, description: Do not look for signs of life.}
                mode: {type: string, description: "The sockets' permissions, as for an attach."}
                group: {type: integer, description: "The sockets' group, as for an attach."}
      responses:
        "200":
          description: Every volume has been tried. Some may have failed.
          content:
            application/json:
              schema:
                type: object
                required: [node, node_id, volumes, failed_volumes]
                properties:
                  node: {type: string}
                  node_id: {type: string}
                  failed_volumes: {type: integer}
                  volumes:
                    type: array
                    items:
                      type: object
                      required: [ref, outcome]
                      properties:
                        ref: {type: string}
                        outcome:
                          type: string
                          enum: [attached, taken, skipped, failed]
                          description: >
                            `taken` means that another node got there first, and `skipped` that the store does not have
                            it as an attached disk.
                        path: {type: string, nullable: true, description: The disk's socket.}
                        recovered_at: {type: string, format: date-time, nullable: true, description: The time of its checkpoint.}
                        reason: {type: string, nullable: true, description: Why it is not attached here.}
        "202": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Error"}
  /v1/nodes/{node}/retire:
    parameters:
      - {name: node, in: path, required: true, description: The node's name or its id., schema: {type: string}}
    post:
      operationId: retireNode
      summary: Declares a node dead.
      description: >
        Its volumes are released for other nodes to attach, and gc may free the data that only it was using.
      parameters: *long
      responses:
        "200":
          description: The node is retired.
          content:
            application/json:
              schema:
                type: object
                required: [node, released_volumes]
                properties:
                  node: {type: string}
                  released_volumes: {type: integer}
                  deleted_volumes: {type: array, items: {type: string}, description: Volumes that never had a checkpoint.}
                  already_retired: {type: boolean}
                  warnings: {type: array, items: {type: string}, description: "For example, that an active node has the same name."}
        "202": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Error"}

  /v1/rejoin:
    post:
      operationId: rejoinNode
      summary: Lets this node join the store again under a new id, after it was retired.
      parameters:
        - {$ref: "#/components/parameters/Timeout"}
      responses:
        "200":
          description: The node is a member of the store.
          content:
            application/json:
              schema:
                type: object
                required: [rejoined, node_id, former_node_id, set_aside_volumes]
                properties:
                  rejoined: {type: boolean, description: False if it was a member already.}
                  node_id: {type: string}
                  former_node_id: {type: string, nullable: true}
                  set_aside_volumes: {type: integer, description: "Volumes held under the former id, now kept as `fenced`."}
        default: {$ref: "#/components/responses/Error"}
  /v1/jobs:
    get:
      operationId: listJobs
      summary: Lists running and recent jobs, oldest first.
      responses:
        "200":
          description: The jobs.
          content:
            application/json:
              schema:
                type: object
                required: [jobs]
                properties:
                  jobs: {type: array, items: {$ref: "#/components/schemas/Job"}}
        default: {$ref: "#/components/responses/Error"}
  /v1/jobs/{job}:
    parameters:
      - {name: job, in: path, required: true, schema: {type: string}}
      - {name: wait, in: query, description: "Wait up to this long, such as 10s, for the job to end.", schema: {type: string}}
    get:
      operationId: getJob
      summary: Returns a job's progress or its result.
      responses:
        "200": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: cancelJob
      summary: Cancels a job.
      description: A job that has already ended stays as it is.
      responses:
        "200": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Error"}

components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: Needed over TCP only.}
  parameters:
    Ref: {name: ref, in: path, required: true, description: VOLUME or VOLUME@SNAPSHOT., schema: {type: string}}
    Volume: {name: volume, in: path, required: true, schema: {type: string}}
    Timeout: {name: timeout, in: query, description: "Give up after this long, such as 500ms or 2h. Every route takes it.", schema: {type: string}}
    Async: {name: async, in: query, description: "Run as a job, and answer 202 at once.", schema: {type: boolean}}
  responses:
    Error: {description: A refusal or a failure., content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}}
    Item: {description: A volume or a snapshot., content: {application/json: {schema: {$ref: "#/components/schemas/Item"}}}}
    Job: {description: A job., content: {application/json: {schema: {$ref: "#/components/schemas/Job"}}}}
    Items:
      description: Volumes or snapshots.
      content:
        application/json:
          schema:
            type: object
            required: [items]
            properties:
              items: {type: array, items: {$ref: "#/components/schemas/Item"}}
              next: {type: string, nullable: true, description: "Pass this as `after` to get the next page. Null on the last."}
              local_only: {type: boolean, description: "The store was not asked, or did not answer."}
    Done:
      description: The command has succeeded.
      content:
        application/json:
          schema:
            type: object
            required: [ref]
            properties:
              ref: {type: string}
    Removed:
      description: The REFs that were removed.
      content:
        application/json:
          schema:
            type: object
            required: [removed]
            properties:
              removed: {type: array, items: {type: string}}
  schemas:
    Size:
      description: Bytes, or a binary size such as "10G".
      oneOf: [{type: integer, minimum: 0}, {type: string}]
    Duration:
      description: Seconds, or a time such as "2h".
      oneOf: [{type: number, minimum: 0}, {type: string}]
    Instant: {type: string, format: date-time, nullable: true}
    Labels: {type: object, additionalProperties: {type: string}}
    Durability:
      type: string
      enum: [local, store]
      description: |
        What a guest's FLUSH waits for.
        - `local`: this node's cache device. If the node is lost, so are the writes since the last checkpoint. The
          default.
        - `store`: the store as well, so flushed writes survive the loss of the node.
    Health:
      type: string
      enum: [ok, degraded]
      description: |
        The node serves in either state.
        - `ok`: no problem is known.
        - `degraded`: the store, the cache device or RocksDB has a problem, or commits fail. The status says which.
    State:
      type: string
      enum: [durable, local, pending, owned, attached, detaching, fenced]
      description: |
        The state of a volume, as the node that answers sees it. A snapshot is `local` and then `durable`.
        - `durable`: the store has all of it. A volume has this state only if no node owns it, so any node can attach it.
        - `local`: a new snapshot or fork that only this node has so far. It survives a power cut, but not the loss of
          the node.
        - `pending`: a node has claimed the name in the store, but has not yet committed any data. Other nodes cannot
          attach it.
        - `owned`: a node owns the volume and may have changes to upload, but has not attached it for writing.
        - `attached`: its owner is serving it for writing. Another node can take it only with `force`.
        - `detaching`: it is no longer served, and will be released once the store has its last writes.
        - `fenced`: what this node held of a volume when it lost ownership; `fenced_from` names that volume. It can be
          read, exported, forked and removed, but not written.
    Tier:
      type: string
      enum: [zero, log, cache, store, damaged]
      description: |
        Where a block's data is.
        - `zero`: nowhere. The block is a hole, and reads as zeroes.
        - `log`: only in this node's write log, until a checkpoint uploads it.
        - `cache`: in the store, and also in this node's read cache.
        - `store`: in the store, and not cached on this node.
        - `damaged`: lost or corrupt. Reading it gives an I/O error.
    Error:
      type: object
      required: [code, message]
      properties:
        code:
          type: string
          description: Stable, for programs. api.md explains each code.
          enum: [invalid, not_a_disk, unauthorized, forbidden, over_quota, not_found, no_route, wrong_method, exists, busy, has_snapshots,
                 fenced, superseded, cordoned, cancelled, changed, too_large, bad_range, too_many, failed, wrong_key, damaged,
                 newer_format,
                 access_denied, archived, store_error, stopping, unavailable, timeout, no_space]
        message: {type: string, description: For people. Its remedies name this API's fields and routes.}
        cli_message: {type: string, description: "The message with blkctl's flags and commands, if that differs."}
    Settings:
      type: object
      description: >
        `expires_in_seconds` removes the volume and its snapshots after that long. `snapshot_every_seconds` takes
        automatic snapshots while the volume is attached and changing. `bandwidth_limit_bytes` is per second, and
        `dirty_limit_bytes` limits the written data that the store lacks. 0 turns any of these off. `labels` replaces
        all of the volume's labels.
      properties:
        durability: {$ref: "#/components/schemas/Durability"}
        key_id: {type: string, description: "Encrypt new data with this key, one of the status's `key_ids`."}
        dedup: {type: string, enum: ["on", "off"], description: Whether it shares equal blocks within its lineage.}
        labels: {$ref: "#/components/schemas/Labels"}
        expires_in_seconds: {$ref: "#/components/schemas/Duration"}
        snapshot_every_seconds: {$ref: "#/components/schemas/Duration"}
        snapshot_keep: {type: integer, description: How many automatic snapshots to keep; 0 keeps all.}
        iops_limit: {type: integer, description: Requests a second; 0 for no limit.}
        bandwidth_limit_bytes: {$ref: "#/components/schemas/Size"}
        dirty_limit_bytes: {$ref: "#/components/schemas/Size"}
    Item:
      type: object
      required: [ref, volume, snapshot, id, state, size_bytes, created_at, labels, local, unsent_bytes, attachment]
      properties:
        ref: {type: string}
        volume: {type: string}
        snapshot: {type: string, nullable: true}
        kind:
          type: string
          enum: [volume, snapshot, sandbox, part]
          description: |
            What the REF names.
            - `volume`: a writable disk. A fork is a volume too.
            - `snapshot`: a read-only copy of a volume at one instant.
            - `sandbox`: a sandbox snapshot, which saves a guest's memory and disks under one name.
            - `part`: the memory or one disk of a sandbox snapshot. It reads like a snapshot.
        number: {type: integer, nullable: true, description: "The number of a sandbox snapshot in its series, from 1."}
        parts:
          type: array
          description: The parts of a sandbox snapshot. Lists leave them out.
          items:
            type: object
            required: [name, ref, id, size_bytes, source]
            properties:
              name: {type: string}
              ref: {type: string}
              id: {type: string}
              size_bytes: {type: integer}
              source: {type: string, nullable: true, description: The REF that the part was taken from.}
              volume: {type: string, description: The part's fork. Only in the reply to a fork.}
        id: {type: string}
        state: {$ref: "#/components/schemas/State"}
        size_bytes: {type: integer}
        parent: {type: string, nullable: true, description: "The REF that it was made from, as named at that time."}
        parent_id: {type: string, nullable: true}
        fenced_from: {type: string, nullable: true, description: "For the state `fenced`, the volume that was lost."}
        created_at: {$ref: "#/components/schemas/Instant"}
        committed_at: {$ref: "#/components/schemas/Instant"}
        expires_at: {$ref: "#/components/schemas/Instant"}
        owner: {type: string, nullable: true, description: The node that may write to the volume.}
        owner_id: {type: string, nullable: true}
        epoch: {type: integer, description: "Rises when the volume changes owner. See `if_epoch`."}
        snapshot_count: {type: integer}
        durability: {$ref: "#/components/schemas/Durability"}
        key_id: {type: string, nullable: true}
        dedup: {type: string, enum: ["on", "off"]}
        labels: {$ref: "#/components/schemas/Labels"}
        snapshot_every_seconds: {type: number}
        snapshot_keep: {type: integer, description: How many automatic snapshots to keep; 0 keeps all.}
        iops_limit: {type: integer, description: Requests a second; 0 for no limit.}
        bandwidth_limit_bytes: {type: integer}
        dirty_limit_bytes: {type: integer}
        ephemeral: {type: boolean}
        local: {type: boolean, description: This node holds it. The fields below are this node's own view.}
        unsent_bytes: {type: integer, description: Written data that the store lacks.}
        unsent_seconds: {type: number, description: The age of the oldest such write.}
        problem: {type: string, nullable: true, description: Why it cannot be served or uploaded.}
        attachment:
          type: object
          nullable: true
          description: |
            The counters run from the attach, or from the daemon's start if that is later. A listing has `blocks_read`,
            `latency`, `throttled_seconds` and `log_wait_seconds` only with `stats=true`.
          properties:
            path: {type: string}
            read_only: {type: boolean}
            standby: {type: string, nullable: true, description: "During a handover, while requests wait: `incoming` on the destination, and `outgoing` on the source."}
            connections: {type: integer}
            write_through: {type: boolean, description: "The guest negotiated no FLUSH, so every write syncs."}
            queue_thread: {type: integer, nullable: true, description: "The number of the queue thread that served its latest request, if one did."}
            reads: {type: integer}
            writes: {type: integer}
            flushes: {type: integer}
            read_bytes: {type: integer}
            written_bytes: {type: integer}
            blocks_read: {type: object, additionalProperties: {type: integer}, description: "Blocks of 4 KiB that guests have read, by Tier."}
            latency:
              type: object
              properties:
                read: {$ref: "#/components/schemas/Latency"}
                write: {$ref: "#/components/schemas/Latency"}
                flush: {$ref: "#/components/schemas/Latency"}
            throttled_seconds: {type: number, description: The time for which the IOPS or bandwidth limit held at least one request.}
            log_wait_seconds: {type: number, description: The time for which at least one write waited for room in the log.}
    Latency:
      type: object
      nullable: true
      description: How long requests took inside the daemon, with any wait. It is null until one has finished.
      required: [count, total_seconds, buckets]
      properties:
        count: {type: integer}
        total_seconds: {type: number}
        buckets:
          type: array
          items: {type: integer}
          description: |
            Item i counts the requests that took under 2^i microseconds, and are in no earlier item. Item 23 has all the
            rest, which took over 4 seconds. Zeroes at the end are left out.
    Extent:
      type: object
      required: [offset_bytes, length_bytes, tier, pack]
      properties:
        offset_bytes: {type: integer}
        length_bytes: {type: integer}
        tier: {$ref: "#/components/schemas/Tier"}
        pack: {type: string, nullable: true, description: The key of the object that holds the data in the store.}
    Event:
      type: object
      required: [id, time, type, ref]
      properties:
        id: {type: string, description: Pass the last one as `after` to resume.}
        time: {type: string, format: date-time}
        type:
          type: string
          description: Later releases may add types.
          enum: [created, snapshot, changed, checkpoint, durable, removed, expired, fenced, attached, detached, connected,
                 disconnected, incoming, offered, handed_over, taken_back, cannot_commit, can_commit, started, stopping, outage,
                 outage_ended, retired, new_id, cordoned, uncordoned, job_ended, missed, heartbeat]
        ref: {type: string, nullable: true, description: Null for an event about the node.}
        reason: {type: string, description: For people.}
        parent: {type: string, nullable: true, description: Of a fork.}
        as_of: {type: string, format: date-time, description: The store has all that had been written to the volume by then.}
        path: {type: string, description: The attachment's socket.}
        connections: {type: integer, description: How many front ends are connected now.}
        kept_as: {type: string, description: The name of a fenced volume's local copy.}
        epoch: {type: integer, description: In which the node owned the fenced volume.}
        to: {type: string, description: The node that a volume is handed to.}
        job: {type: string}
        state: {type: string, enum: [done, failed, cancelled], description: Of the job.}
    TenantStatus:
      type: object
      required: [tenant, node, node_id, version, health]
      properties:
        node: {type: string}
        node_id: {type: string}
        version: {type: string}
        health: {$ref: "#/components/schemas/Health"}
        cordoned: {type: boolean}
        last_event_id: {type: string, description: "Follow /v1/events after this id, to learn of every change from now on."}
        key_id: {type: string, nullable: true, description: The key that encrypts the tenant's new volumes.}
        tenant:
          type: object
          required: [name, prefix, shared, socket_dir]
          properties:
            name: {type: string}
            prefix: {type: string, description: What its own names begin with.}
            shared: {type: array, items: {type: string}, description: The prefixes of the names that it may read and fork.}
            socket_dir: {type: string, description: The folder for its disks' sockets.}
            max_volumes: {type: integer, nullable: true}
            max_size_bytes: {type: integer, nullable: true, description: The limit on the sum of its volumes' sizes.}
            max_snapshots: {type: integer, nullable: true, description: The limit on the snapshots of each volume or series.}
    Status:
      type: object
      required: [node, node_id, version, health, store, cache, unsent_bytes]
      properties:
        node: {type: string}
        node_id: {type: string}
        version: {type: string}
        disconnected: {type: array, items: {type: string}, description: Only after a drain. The disks whose guests it disconnected.}
        health: {$ref: "#/components/schemas/Health"}
        membership:
          type: string
          enum: [confirming, member, retired, unknown]
          description: |
            Whether the store accepts this data directory as one of its nodes.
            - `confirming`: the node has not checked its id against the store since it started. It serves guests, and
              its commits wait for the check.
            - `member`: the normal state. The node can commit.
            - `retired`: the node was declared dead. It commits nothing until it rejoins.
            - `unknown`: the store has no record of the node. It commits nothing until it rejoins.
        cordoned: {type: boolean, description: "The node takes no new volumes, after a cordon or during a drain with `wait`."}
        last_event_id: {type: string, description: "Follow /v1/events after this id, to learn of every change from now on."}
        commit_problem: {type: string, nullable: true, description: Why commits fail. An outage of the store does not set it.}
        failing_volumes: {type: integer, description: Volumes whose commits fail.}
        former_node_id: {type: string, nullable: true, description: "The node's earlier id, if it has taken a new one since it started."}
        identity_notice: {type: string, nullable: true, description: "Why the id changed, and what to do about the former one."}
        key_id: {type: string, nullable: true, description: The key that encrypts new volumes.}
        key_ids: {type: array, items: {type: string}, description: "All keys, in the order of --key-file, and then those of tenants."}
        unsent_bytes: {type: integer, description: Written data that the store lacks.}
        unsent_seconds: {type: number, description: The age of the oldest such write.}
        io_threads: {type: integer, description: The threads that serve guests.}
        local_volumes: {type: integer}
        attachments: {type: integer}
        fenced_volumes: {type: integer}
        commits: {type: integer}
        damaged_blocks: {type: integer}
        blocks_read: {type: object, additionalProperties: {type: integer}, description: "Blocks read since the start, by Tier."}
        store:
          type: object
          properties:
            url: {type: string}
            problem: {type: string, nullable: true}
            failing_seconds: {type: number}
            stuck_requests: {type: integer, description: Requests that keep failing and are being retried.}
            gets: {type: integer}
            puts: {type: integer}
            deletes: {type: integer}
            lists: {type: integer}
            errors: {type: integer}
            hedges: {type: integer, description: Slow reads that were sent a second time.}
            downloaded_bytes: {type: integer}
            uploaded_bytes: {type: integer}
        peers:
          type: object
          properties:
            count: {type: integer}
            failing: {type: integer, description: Peers that are skipped for now because they failed.}
            errors: {type: integer}
            downloaded_bytes: {type: integer}
            shared_bytes: {type: integer}
        cache:
          type: object
          properties:
            io_engine: {type: string}
            problem: {type: string, nullable: true}
            size_bytes: {type: integer, description: Of the cache file and the devices in use.}
            log_bytes: {type: integer}
            cached_bytes: {type: integer}
            map_bytes: {type: integer}
            writes_waiting: {type: boolean, description: Guests' writes are waiting for room in the log.}
            devices:
              type: array
              description: One for each --cache-device.
              items:
                type: object
                properties:
                  path: {type: string}
                  size_bytes: {type: integer, description: What it adds to the cache.}
                  problem: {type: string, nullable: true, description: Why it is not in use.}
        memory:
          type: object
          properties:
            used_bytes: {type: integer, description: "The heap, as the kernel counts it."}
            limit_bytes: {type: integer, description: "--memory, or its default."}
            parts:
              type: object
              description: The parts are maps, index, uploads, fetches, reads, api and other. Their limits add up to the total.
              additionalProperties:
                type: object
                properties:
                  used_bytes: {type: integer}
                  limit_bytes: {type: integer}
    Job:
      type: object
      required: [id, command, state, started_at, progress, result, error]
      properties:
        id: {type: string}
        command: {type: string}
        state:
          type: string
          enum: [running, done, failed, cancelled]
          description: |
            Every state but `running` is final.
            - `running`: the command has not ended. `progress` may show how far it is.
            - `done`: it has succeeded, and `result` has its reply.
            - `failed`: it has failed or timed out, and `error` says why.
            - `cancelled`: it was cancelled before it could finish. Changes that it had already made remain.
        started_at: {$ref: "#/components/schemas/Instant"}
        progress:
          type: object
          nullable: true
          properties:
            phase: {type: string}
            done: {type: integer}
            total: {type: integer, description: 0 if unknown.}
            unit: {type: string, enum: [bytes, items]}
        result: {type: object, nullable: true, additionalProperties: true, description: What the route would have replied.}
        error: {nullable: true, allOf: [{$ref: "#/components/schemas/Error"}]}
