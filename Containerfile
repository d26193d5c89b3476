# The image of `make image`, for a container engine to build on any system:
#
#   podman build --tag localhost/blkd:0.2.0 .
#
# tools/package/image-root.sh chooses its contents. Nothing of BASE is left but the files that the script copies.
ARG BASE=debian:12
FROM $BASE AS build
WORKDIR /src
COPY tools/setup tools/setup
RUN tools/setup/packages.sh build image
COPY . .
RUN make -j"$(nproc)" image-root

FROM scratch
COPY --from=build /src/build/image-root /
# `make image` reads the lines below, so keep each to one word after its instruction.
ENV PATH=/usr/bin
ENV BLKVM_GUEST_DIR=/usr/share/blkvm
LABEL org.opencontainers.image.title=blkd
CMD ["blkd"]
