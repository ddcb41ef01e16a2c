# Debian's build of etcd.
FROM debian:trixie-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends etcd-server etcd-client \
 && rm -rf /var/lib/apt/lists/* \
 && install -d -m 700 -o etcd -g etcd /data
USER etcd
VOLUME /data
HEALTHCHECK --interval=5s --timeout=4s --start-period=30s CMD ["etcdctl", "endpoint", "health"]
ENTRYPOINT ["etcd"]
