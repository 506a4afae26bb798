# The container image. `build` reads the last stage, so both ways of building give the same files and settings.
# The context is a folder with the release's tarball for each platform, and `rootfs`:
#   cp packaging/image/rootfs target/packages && docker build -f packaging/image/Dockerfile -t tailfwd target/packages
FROM debian:12-slim AS files
RUN apt-get update && apt-get install -y --no-install-recommends binutils ca-certificates libsystemd0 tini tzdata
ARG TARGETARCH
COPY rootfs tailfwd-*-linux-${TARGETARCH}.tar.gz /source/
RUN /source/rootfs /source/*.tar.gz /image

FROM scratch
COPY --from=files /image /
ENV PATH=/usr/bin
ENV FLUENTD_CONF=fluent.conf
# For the subcommands that `kubectl exec` runs without the entry point.
ENV FLUENT_CONF=/fluentd/etc/fluent.conf
ENV STATE_DIRECTORY=/var/lib/tailfwd
LABEL org.opencontainers.image.title=tailfwd
# The kernel gives PID 1 no default signal actions, so without an init a TERM during startup would be lost.
ENTRYPOINT ["/usr/bin/tini", "--", "/usr/bin/tailfwd", "container"]
