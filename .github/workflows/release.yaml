name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+", "v[0-9]+.[0-9]+.[0-9]+-*"]

permissions:
  contents: read

jobs:
  check:
    uses: ./.github/workflows/ci.yaml

  publish:
    needs: check
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
          # A release is built from source alone.
          cache: false
      - name: Name the release after the repository and the tag
        # Registries take only lower case.
        run: |
          {
            echo "VERSION=${GITHUB_REF_NAME#v}"
            echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}"
            echo "CHARTS=oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
            echo "DOWNLOAD_URL=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
          } >>"$GITHUB_ENV"
      # This empties dist/, so it comes first.
      - run: make dist
      - run: make image-archive
      - name: Push the image and the chart
        env:
          TOKEN: ${{ github.token }}
        run: |
          printenv TOKEN | skopeo login ghcr.io --username "$GITHUB_ACTOR" --password-stdin
          printenv TOKEN | bin/tools/helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin
          skopeo copy --all oci-archive:dist/berth-image.tar "docker://$IMAGE"
          bin/tools/helm push "dist/berth-$VERSION.tgz" "$CHARTS"
      - name: Publish the archives
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes --prerelease=${{ contains(github.ref_name, '-') }}
