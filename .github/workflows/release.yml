# A tag such as v0.2.0 publishes the binary and the image.
#
# It needs the variable IMAGE, with the registry and the repository, and the secret REGISTRY_LOGIN, as user:password.
name: release
on:
  push:
    tags: ["v*"]
permissions: {contents: write}
jobs:
  release:
    runs-on: ubuntu-latest
    container: {image: "rust:1.95-bookworm", options: --privileged}
    defaults: {run: {shell: bash}}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: mamba-org/setup-micromamba@v2
      - run: packaging/release "$GITHUB_REF_NAME"
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
          IMAGE: ${{ vars.IMAGE }}
          REGISTRY_LOGIN: ${{ secrets.REGISTRY_LOGIN }}
        run: |
          apt-get install -y -q gh
          skopeo login --username "${REGISTRY_LOGIN%%:*}" --password-stdin "${IMAGE%%/*}" <<<"${REGISTRY_LOGIN#*:}"
          skopeo copy docker-archive:target/lockstep-image.tar "docker://$IMAGE:${GITHUB_REF_NAME#v}"
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --notes "See CHANGELOG.md." target/publish/*
