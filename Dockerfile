# packaging/image builds this without a registry: it gives BASE, and folders in place of the stages `build` and `tools`.
ARG BASE=debian:bookworm-slim

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked && install -D target/release/lockstep /out/lockstep

FROM mambaorg/micromamba:2 AS tools
COPY packaging/tools.txt /tmp/
RUN micromamba create -y -p /tmp/tools -c conda-forge --file /tmp/tools.txt

FROM $BASE
# gpg and ssh-keygen check signatures, and the second needs its user to have a name.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 gpg openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --home-dir /tmp --no-create-home lockstep
COPY --from=tools /tmp/tools/bin/helm /tmp/tools/bin/kustomize /tmp/tools/bin/sops /usr/local/bin/
COPY packaging/tools.sha256 /usr/local/share/
RUN cd /usr/local/bin && sha256sum --check /usr/local/share/tools.sha256
COPY --from=build /out/lockstep /usr/local/bin/
USER 65532
ENTRYPOINT ["lockstep"]
CMD ["run"]
