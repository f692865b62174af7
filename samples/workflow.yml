# Copy this to .github/workflows/. It works as it is in armconv's own repository.
name: Models

on: [push, pull_request]

permissions:
  contents: read

jobs:
  validate:
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    runs-on: ubuntu-24.04-arm
    steps:
      - uses: actions/checkout@v4
        with:
          lfs: true
          submodules: true
      - id: armconv
        uses: ./ # The folder with armconv's sources, such as ./third_party/armconv
        with:
          models: samples/models.toml
          shard: ${{ matrix.shard }}/2
      - if: always() && steps.armconv.outputs.reports
        uses: actions/upload-artifact@v4
        with:
          name: reports-${{ matrix.shard }}
          path: ${{ steps.armconv.outputs.reports }}
