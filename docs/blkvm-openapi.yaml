openapi: 3.0.3
info:
  title: blkvm
  version: "1"
  description: |
    The API of one machine, or of a pool, on the unix socket that `--api-sock` names. Only the socket's owner can
    connect. blkvm-api.md explains it with examples. A field or parameter that is not listed here is refused,
    and a field that is null counts as absent.
servers:
  - url: http://localhost
tags:
  - name: guest
    description: Commands and files. These need the guest's agent, and a machine that is not paused.
  - name: machine
    description: Snapshots and stopping.
  - name: firecracker
    description: The part of Firecracker's API that blkvm serves.
  - name: pool
    description: What the socket of `blkvm pool` answers. It refuses all other requests.

paths:
  /exec:
    post:
      operationId: exec
      tags: [guest]
      summary: Run a command, and return its output when it has exited
      description: If the client hangs up, the command's process group is killed. The body may have 512 KiB.
      parameters: [$ref: "#/components/parameters/wait"]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Command"}}}
      responses:
        "200":
          description: The command has ended, with any status.
          content: {application/json: {schema: {$ref: "#/components/schemas/CommandResult"}}}
        default: {$ref: "#/components/responses/Fault"}
  /exec/stream:
    post:
      operationId: execStream
      tags: [guest]
      summary: Run a command, and stream its input and output
      description: |
        The body is a Command and then any number of Input objects, each of at most 512 KiB. Send it in chunks
        to go on writing while the reply arrives. Its end closes the command's stdin. The reply is one Event to a
        line, and the last has either `exit_status` or `fault_message`. If the client hangs up or sends a bad
        object, the command's process group is killed.
      parameters: [$ref: "#/components/parameters/wait"]
      requestBody:
        required: true
        content:
          application/x-ndjson:
            schema:
              anyOf: [$ref: "#/components/schemas/Command", $ref: "#/components/schemas/Input"]
      responses:
        "200":
          description: The command has been sent to the guest.
          content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/Event"}}}
        default: {$ref: "#/components/responses/Fault"}
  /files:
    parameters: [$ref: "#/components/parameters/path", $ref: "#/components/parameters/wait"]
    get:
      operationId: getFile
      tags: [guest]
      summary: Read a file of the guest
      responses:
        "200":
          description: The file's bytes.
          content: {application/octet-stream: {schema: {type: string, format: binary}}}
        default: {$ref: "#/components/responses/Fault"}
    put:
      operationId: putFile
      tags: [guest]
      summary: Make or replace a file of the guest
      description: Its folder must exist. It belongs to root. A request that breaks off leaves a part of the file.
      parameters:
        - {name: mode, in: query, description: In octal., schema: {type: string, default: "644"}}
      requestBody:
        content: {application/octet-stream: {schema: {type: string, format: binary}}}
      responses:
        "204": {description: "The file is written, though not yet flushed."}
        default: {$ref: "#/components/responses/Fault"}
  /archive:
    parameters: [$ref: "#/components/parameters/path", $ref: "#/components/parameters/wait"]
    get:
      operationId: getArchive
      tags: [guest]
      summary: Read a folder of the guest
      responses:
        "200":
          description: A tar archive of its files, folders and symbolic links, whose names start with `./`.
          content: {application/x-tar: {schema: {type: string, format: binary}}}
        default: {$ref: "#/components/responses/Fault"}
    put:
      operationId: putArchive
      tags: [guest]
      summary: Unpack a tar archive into a folder of the guest
      description: |
        The folder is made if its parent exists. The archive must not be compressed, and must have no hard links
        and no sparse files. After a failure, the entries before it remain.
      requestBody:
        required: true
        content: {application/x-tar: {schema: {type: string, format: binary}}}
      responses:
        "204": {description: "All is written, though not yet flushed."}
        default: {$ref: "#/components/responses/Fault"}
  /freeze:
    post:
      operationId: freeze
      tags: [guest]
      summary: Flush the guest's filesystems, and block writes to them
      parameters: [$ref: "#/components/parameters/wait"]
      responses: {"204": {description: Frozen.}, default: {$ref: "#/components/responses/Fault"}}
  /thaw:
    post:
      operationId: thaw
      tags: [guest]
      summary: Allow writes to frozen filesystems again
      parameters: [$ref: "#/components/parameters/wait"]
      responses: {"204": {description: Thawed.}, default: {$ref: "#/components/responses/Fault"}}

  /snapshots:
    post:
      operationId: takeSnapshot
      tags: [machine]
      summary: Save the machine, as `blkvm snapshot` does
      description: It goes to the blkd that the machine was started with, and is finished even if the client hangs up.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name]
              properties:
                name: {type: string}
                scope: {type: string, enum: [all, disk], default: all}
                keep: {type: integer, minimum: 1, maximum: 1000, description: "Adds to the series, and keeps this many."}
                every_seconds: {type: number, description: "Goes on adding at this interval. 0 only stops that."}
                wait: {type: boolean, description: Answers only when the snapshot is durable in the store.}
      responses:
        "200":
          description: The snapshot is taken.
          content: {application/json: {schema: {$ref: "#/components/schemas/Snapshot"}}}
        "204": {description: The periodic snapshots have stopped.}
        default: {$ref: "#/components/responses/Fault"}
  /stop:
    post:
      operationId: stop
      tags: [machine]
      summary: Shut the guest down, as `blkvm stop` does
      description: It goes on even if the client hangs up. `wait_seconds` is 5 by default.
      parameters: [$ref: "#/components/parameters/wait"]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                force: {type: boolean, description: Cuts the power at once.}
                timeout_seconds: {type: number, default: 60, description: "Cuts the power after this long, unless it is 0."}
      responses:
        "200":
          description: The machine has ended, and has detached or removed its volumes.
          content:
            application/json:
              schema:
                type: object
                required: [graceful, exit_status]
                properties:
                  graceful: {type: boolean, description: False if the power was cut or exit_status is not 0.}
                  exit_status: {type: integer, description: That of the blkvm process.}
        default: {$ref: "#/components/responses/Fault"}

  /claims:
    post:
      operationId: claim
      tags: [pool]
      summary: Take a machine from the pool
      description: It answers as soon as a machine is ready. Keep the connection open until then.
      responses:
        "200":
          description: The machine is yours until you stop it.
          content:
            application/json:
              schema:
                type: object
                required: [api_socket, published]
                properties:
                  api_socket: {type: string}
                  published: {$ref: "#/components/schemas/Published"}
        default: {$ref: "#/components/responses/Fault"}

  /:
    get:
      operationId: describeInstance
      tags: [firecracker, pool]
      summary: The state of the machine or of the pool
      responses:
        "200":
          description: The state.
          content:
            application/json:
              schema:
                oneOf: [$ref: "#/components/schemas/Instance", $ref: "#/components/schemas/Pool"]
        default: {$ref: "#/components/responses/Fault"}
  /actions:
    put:
      operationId: act
      tags: [firecracker, pool]
      summary: Boot, ask the guest to shut down, or cut the power
      description: It does not wait for the machine's end. A pool takes only InstanceHalt, which ends it.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [action_type]
              properties:
                action_type: {type: string, enum: [InstanceStart, SendCtrlAltDel, InstanceHalt]}
      responses: {"204": {description: Done.}, default: {$ref: "#/components/responses/Fault"}}
  /version:
    get:
      operationId: getVersion
      tags: [firecracker]
      summary: The version of Firecracker's API that blkvm follows
      responses:
        "200":
          description: The version.
          content:
            application/json:
              schema:
                type: object
                required: [firecracker_version]
                properties: {firecracker_version: {type: string}}
        default: {$ref: "#/components/responses/Fault"}
  /vm:
    patch:
      operationId: setState
      tags: [firecracker]
      summary: Pause or resume the machine, after the boot
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [state]
              properties: {state: {type: string, enum: [Paused, Resumed]}}
      responses: {"204": {description: Done.}, default: {$ref: "#/components/responses/Fault"}}
  /vm/config:
    get:
      operationId: getConfig
      tags: [firecracker]
      summary: The whole configuration
      responses:
        "200":
          description: The configuration.
          content:
            application/json:
              schema:
                type: object
                required: [machine-config, boot-source, drives, network-interfaces, vsock, balloon]
                properties:
                  machine-config: {$ref: "#/components/schemas/MachineConfig"}
                  boot-source: {$ref: "#/components/schemas/BootSource"}
                  drives: {type: array, items: {$ref: "#/components/schemas/Drive"}}
                  network-interfaces: {type: array, items: {$ref: "#/components/schemas/NetworkInterface"}}
                  vsock: {$ref: "#/components/schemas/Vsock"}
                  balloon: {nullable: true, allOf: [$ref: "#/components/schemas/Balloon"]}
        default: {$ref: "#/components/responses/Fault"}
  /machine-config:
    get:
      operationId: getMachineConfig
      tags: [firecracker]
      summary: The vCPUs and memory
      responses:
        "200":
          description: The configuration.
          content: {application/json: {schema: {$ref: "#/components/schemas/MachineConfig"}}}
        default: {$ref: "#/components/responses/Fault"}
    put:
      operationId: putMachineConfig
      tags: [firecracker]
      summary: Set both the vCPUs and the memory, before the boot
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/MachineConfig"}}}
      responses: {"204": {description: Done.}, default: {$ref: "#/components/responses/Fault"}}
    patch:
      operationId: patchMachineConfig
      tags: [firecracker]
      summary: Change the vCPUs or the memory, before the boot
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/MachineConfig"}}}
      responses: {"204": {description: Done.}, default: {$ref: "#/components/responses/Fault"}}
  /logger:
    put:
      operationId: putLogger
      tags: [firecracker]
      summary: Set the log's file and level, before the boot
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                log_path: {type: string, description: A file or FIFO to use instead of stderr.}
                level: {type: string, enum: ["Off", Error, Warning, Warn, Info, Debug, Trace]}
                show_level: {type: boolean, description: No effect.}
                show_log_origin: {type: boolean, description: No effect.}
                module: {type: string, description: No effect.}
      responses: {"204": {description: Done.}, default: {$ref: "#/components/responses/Fault"}}
  /metrics:
    put:
      operationId: putMetrics
      tags: [firecracker]
      summary: Name a file for metrics, before the boot. It stays empty.
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [metrics_path], properties: {metrics_path: {type: string}}}
      responses: {"204": {description: Done.}, default: {$ref: "#/components/responses/Fault"}}
  /boot-source:
    put:
      operationId: putBootSource
      tags: [firecracker]
      summary: Set the kernel, before the boot
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/BootSource"}}}
      responses: {"204": {description: Done.}, default: {$ref: "#/components/responses/Fault"}}
  /drives/{id}:
    parameters: [$ref: "#/components/parameters/id"]
    put:
      operationId: putDrive
      tags: [firecracker]
      summary: Add or replace a disk, before the boot
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Drive"}}}
      responses: {"204": {description: Done.}, default: {$ref: "#/components/responses/Fault"}}
    patch:
      operationId: patchDrive
      tags: [firecracker]
      summary: Read a disk's size again, after the boot
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [drive_id]
              properties:
                drive_id: {type: string}
                path_on_host: {type: string, description: It must be the socket that the disk has.}
                rate_limiter: {$ref: "#/components/schemas/NoLimiter"}
      responses: {"204": {description: Done.}, default: {$ref: "#/components/responses/Fault"}}
  /network-interfaces/{id}:
    parameters: [$ref: "#/components/parameters/id"]
    put:
      operationId: putNetworkInterface
      tags: [firecracker]
      summary: Add or replace an interface on an existing tap device, before the boot
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/NetworkInterface"}}}
      responses: {"204": {description: Done.}, default: {$ref: "#/components/responses/Fault"}}
  /vsock:
    put:
      operationId: putVsock
      tags: [firecracker]
      summary: Set the vsock's address and socket, before the boot
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Vsock"}}}
      responses: {"204": {description: Done.}, default: {$ref: "#/components/responses/Fault"}}
  /balloon:
    get:
      operationId: getBalloon
      tags: [firecracker]
      summary: The balloon's configuration
      responses:
        "200":
          description: The configuration.
          content: {application/json: {schema: {$ref: "#/components/schemas/Balloon"}}}
        default: {$ref: "#/components/responses/Fault"}
    put:
      operationId: putBalloon
      tags: [firecracker]
      summary: Add a balloon, before the boot
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Balloon"}}}
      responses: {"204": {description: Done.}, default: {$ref: "#/components/responses/Fault"}}
    patch:
      operationId: patchBalloon
      tags: [firecracker]
      summary: Change the balloon's size, after the boot
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [amount_mib], properties: {amount_mib: {type: integer}}}
      responses: {"204": {description: Done.}, default: {$ref: "#/components/responses/Fault"}}
  /balloon/statistics:
    get:
      operationId: getBalloonStatistics
      tags: [firecracker]
      summary: The balloon's target and actual size, after the boot
      responses:
        "200":
          description: The sizes.
          content:
            application/json:
              schema:
                type: object
                required: [target_pages, actual_pages, target_mib, actual_mib]
                properties:
                  target_pages: {type: integer}
                  actual_pages: {type: integer}
                  target_mib: {type: integer}
                  actual_mib: {type: integer}
        default: {$ref: "#/components/responses/Fault"}

components:
  parameters:
    id: {name: id, in: path, required: true, description: The same as the id in the body., schema: {type: string}}
    path: {name: path, in: query, required: true, description: A path in the guest., schema: {type: string}}
    wait:
      name: wait_seconds
      in: query
      description: How long to wait for the agent of a guest that is still booting.
      schema: {type: integer, default: 60, minimum: 0, maximum: 86400}

  responses:
    Fault:
      description: |
        400 for a request that is wrong, or that the machine or the guest refuses; 404 for a path that the guest
        lacks; 413 for too long a body; 429 for too many requests at once; 501 if the guest's agent is too old;
        502 if the connection to the guest broke; 503 for too many claims; 504 if no agent answered. A failure
        after a long reply has begun closes the connection before the last chunk.
      content:
        application/json:
          schema: {type: object, required: [fault_message], properties: {fault_message: {type: string}}}

  schemas:
    Command:
      type: object
      description: What is left out comes from the root disk's container image, as for `blkvm exec`.
      properties:
        command: {type: array, items: {type: string}, description: The program and its arguments. No shell is used.}
        env: {type: object, additionalProperties: {type: string}}
        cwd: {type: string}
        user: {type: string, description: "USER or USER:GROUP, by name or number."}
        timeout_seconds: {type: number, description: "Kills the process group after this long, unless it is 0."}
        stdin: {type: string}
        encoding:
          type: string
          enum: [utf-8, base64]
          default: utf-8
          description: Of stdin, stdout and stderr. With utf-8, each byte of output that is not UTF-8 becomes U+FFFD.
        tty: {type: boolean, description: "Gives the command a terminal, whose output is all stdout. TERM is xterm."}
        rows: {type: integer, default: 24, minimum: 1, maximum: 65535}
        columns: {type: integer, default: 80, minimum: 1, maximum: 65535}
        output_limit_bytes:
          type: integer
          default: 1048576
          description: Only for /exec. How much of stdout, and of stderr, is returned; of stderr at most 128 KiB.
    CommandResult:
      type: object
      required: [stdout, stderr, stdout_truncated, stderr_truncated, exit_status, timed_out]
      properties:
        stdout: {type: string}
        stderr: {type: string}
        stdout_truncated: {type: boolean}
        stderr_truncated: {type: boolean}
        exit_status: {$ref: "#/components/schemas/ExitStatus"}
        timed_out: {type: boolean}
    ExitStatus:
      type: integer
      description: |
        The command's, or 128 plus the signal that killed it. It is 124 after a timeout, 125 for a bad cwd or user,
        126 if the command cannot be run, and 127 if it is not found.
    Input:
      type: object
      description: Objects take effect in order, so a signal waits behind input that the command does not read.
      properties:
        stdin: {type: string}
        close_stdin: {type: boolean}
        rows: {type: integer, minimum: 1, maximum: 65535, description: "With columns, the terminal's new size."}
        columns: {type: integer, minimum: 1, maximum: 65535}
        signal: {type: string, example: SIGTERM, description: It goes to the command's process group.}
    Event:
      type: object
      properties:
        stdout: {type: string}
        stderr: {type: string}
        exit_status: {$ref: "#/components/schemas/ExitStatus"}
        timed_out: {type: boolean}
        fault_message: {type: string}
    Snapshot:
      type: object
      required: [ref, number]
      properties:
        ref: {type: string, description: "NAME@NUMBER, for `blkvm restore`."}
        number: {type: integer}
        id: {type: string, description: It tells this snapshot from any other that has had its name and number.}
        memory_written_bytes: {type: integer}
        paused_seconds: {type: number}
        disks_held_seconds: {type: number}
        frozen: {type: boolean, description: "For the scope disk, whether an agent froze the filesystems."}
    Published:
      type: array
      description: The guest's ports that `--publish` offers on the host.
      items:
        type: object
        required: [address, port, guest_port]
        properties: {address: {type: string}, port: {type: integer}, guest_port: {type: integer}}
    Pool:
      type: object
      required: [pool, state, size, ready, waiting, claimed]
      properties:
        pool: {type: string, description: The snapshot.}
        state: {type: string, enum: [A pool]}
        size: {type: integer}
        ready: {type: integer}
        waiting: {type: integer, description: Claims that wait for a machine.}
        claimed: {type: integer, description: The total so far.}
    Instance:
      type: object
      required: [id, state, vmm_version, app_name]
      properties:
        id: {type: string}
        state: {type: string, enum: [Not started, Running, Paused]}
        vmm_version: {type: string}
        app_name: {type: string}
        stopped_devices:
          type: array
          items: {type: string}
          description: The devices whose processes have died, such as vsock or net0. It is absent if there is none.
        published: {$ref: "#/components/schemas/Published"}
    MachineConfig:
      type: object
      properties:
        vcpu_count: {type: integer, minimum: 1, maximum: 64}
        mem_size_mib: {type: integer, minimum: 1, maximum: 1048576}
        smt: {type: boolean, description: No effect.}
        ht_enabled: {type: boolean, description: No effect.}
        track_dirty_pages: {type: boolean, description: No effect.}
        huge_pages: {type: string, enum: [None]}
        cpu_template: {type: string, enum: [None]}
    BootSource:
      type: object
      required: [kernel_image_path]
      properties:
        kernel_image_path: {type: string, nullable: true}
        initrd_path: {type: string, nullable: true}
        boot_args: {type: string, nullable: true}
    Drive:
      type: object
      required: [drive_id, is_root_device]
      properties:
        drive_id: {type: string}
        socket: {type: string, nullable: true, description: A vhost-user-blk socket.}
        path_on_host: {type: string, nullable: true, description: The same as socket.}
        is_root_device: {type: boolean}
        is_read_only: {type: boolean, description: It needs a read-only back end.}
        partuuid: {type: string, nullable: true}
        cache_type: {type: string, enum: [Writeback, Unsafe], description: No effect.}
        io_engine: {type: string, enum: [Sync, Async], description: No effect.}
        rate_limiter: {$ref: "#/components/schemas/NoLimiter"}
    NetworkInterface:
      type: object
      required: [iface_id, host_dev_name]
      properties:
        iface_id: {type: string}
        host_dev_name: {type: string, nullable: true}
        guest_mac: {type: string, nullable: true}
        rx_rate_limiter: {$ref: "#/components/schemas/NoLimiter"}
        tx_rate_limiter: {$ref: "#/components/schemas/NoLimiter"}
        allow_mmds_requests: {type: boolean, description: It must be false.}
    NoLimiter:
      type: object
      additionalProperties: true
      description: Firecracker's rate limiter. One that sets a limit is refused.
    Vsock:
      type: object
      required: [guest_cid, uds_path]
      properties:
        guest_cid: {type: integer, minimum: 3}
        uds_path: {type: string, nullable: true}
        vsock_id: {type: string, description: No effect.}
    Balloon:
      type: object
      required: [amount_mib, deflate_on_oom]
      properties:
        amount_mib: {type: integer}
        deflate_on_oom: {type: boolean}
        free_page_reporting: {type: boolean, default: true}
        free_page_hinting: {type: boolean, description: It must be false.}
        stats_polling_interval_s: {type: integer, description: No effect.}
