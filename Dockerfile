FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

# The packages that the tests run with.
FROM mambaorg/micromamba:2 AS tools
RUN micromamba create -y -p /tmp/tools -c conda-forge kubernetes-helm kustomize go-sops

FROM debian:bookworm-slim
# gpg and ssh-keygen check signatures, and the second needs its user to have a name.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 gpg openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --home-dir /tmp --no-create-home lockstep
COPY --from=tools /tmp/tools/bin/helm /tmp/tools/bin/kustomize /tmp/tools/bin/sops /usr/local/bin/
COPY --from=build /source/target/release/lockstep /usr/local/bin/
USER 65532
ENTRYPOINT ["lockstep"]
CMD ["run"]
