# Any image with Go, make and a shell will do. It runs natively and cross-compiles, so no emulator is needed.
ARG BUILDER_IMAGE=docker.io/library/golang:1.26

# Buildah 1.28 takes --platform for the builder's too, so give it --build-arg BUILDPLATFORM=linux/amd64.
FROM --platform=$BUILDPLATFORM $BUILDER_IMAGE AS build
ARG TARGETARCH
# If empty, the Makefile's.
ARG VERSION
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    GOOS=linux GOARCH=$TARGETARCH make berth-scheduler berth-guard berth-controller BIN=/out ${VERSION:+VERSION=$VERSION}
# Under this name it is the cluster's only scheduler, so the image can stand in for kube-scheduler's.
RUN mkdir /links && ln -s /berth-scheduler /links/kube-scheduler

# The programs are static, and trust only the cluster's own CA, so they need no other file.
FROM scratch
LABEL org.opencontainers.image.title="Berth" \
      org.opencontainers.image.description="A second Kubernetes scheduler, with its guard and its optional controller" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /out/berth-scheduler /out/berth-guard /out/berth-controller /src/LICENSE /
COPY --from=build /links/ /usr/local/bin/
ENV PATH=/usr/local/bin
# A number, because a kubelet can't check a name against runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/berth-scheduler"]
