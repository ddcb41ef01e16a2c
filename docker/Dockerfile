# From the repository's root: docker build -f docker/Dockerfile -t shardfeed .
ARG NODE_VERSION=24

FROM node:${NODE_VERSION}-slim AS build
WORKDIR /app
COPY package.json package-lock.json .npmrc tsconfig.json ./
COPY packages packages
# No install script is needed: the native addons come prebuilt.
RUN npm ci --include=dev --ignore-scripts --no-audit --no-fund \
 && npm run build \
 && npm ci --omit=dev --ignore-scripts --no-audit --no-fund \
 && rm -rf packages/*/src packages/*/test packages/*/scripts node_modules/classic-level/deps \
 && find node_modules packages -type f \( -name '*.d.ts' -o -name '*.d.cts' -o -name '*.map' -o -name '.tsbuildinfo' \) -delete

FROM node:${NODE_VERSION}-slim
COPY --from=build /app /app
COPY docker/healthcheck.js /app/docker/healthcheck.js
RUN ln -s /app/packages/cli/bin/shardfeed.js /usr/local/bin/shardfeed \
 && install -d -o node -g node /data
ENV NODE_ENV=production
# These make glibc return freed memory, as `cluster` does for its nodes.
ENV MALLOC_ARENA_MAX=2 MALLOC_MMAP_THRESHOLD_=131072 MALLOC_TRIM_THRESHOLD_=1048576
# This is the base image's user `node`. It is given by number, so that Kubernetes can tell that it is not root.
USER 1000:1000
WORKDIR /data
VOLUME /data
EXPOSE 5984
HEALTHCHECK --interval=5s --timeout=4s --start-period=60s --retries=3 CMD ["node", "/app/docker/healthcheck.js"]
ENTRYPOINT ["shardfeed"]
CMD ["cluster", "--dir", "/data", "--host", "0.0.0.0"]
