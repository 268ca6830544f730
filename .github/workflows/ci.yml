# Builds and tests each variant. The remote cache is optional: docs/how-to/remote-cache.md has
# the variable and the environments that turn it on.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  check:
    name: ${{ matrix.device }} ${{ matrix.training }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # Only main may use the environment whose token writes to the cache.
    environment: ${{ github.event_name == 'push' && 'cache-write' || 'cache-read' }}
    strategy:
      fail-fast: false
      matrix:
        device: [cpu, cuda, nccl]
        training: [inference, training_apis, training]
        include:
          - device: everything
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Use the remote cache
        if: vars.BAZEL_REMOTE_CACHE != ''
        env:
          ADDRESS: ${{ vars.BAZEL_REMOTE_CACHE }}
          TOKEN: ${{ secrets.BAZEL_CACHE_TOKEN }}
          UPLOAD: ${{ github.event_name == 'push' }}
        run: |
          {
            echo "build --config=remote --remote_cache=$ADDRESS"
            echo "build --remote_upload_local_results=$UPLOAD"
            [ -z "$TOKEN" ] || echo "build '--remote_header=Authorization=Bearer $TOKEN'"
          } > user.bazelrc

      - name: Test the variant, and build its wheel
        if: matrix.device != 'everything'
        env:
          DEVICE: ${{ matrix.device }}
          TRAINING: ${{ matrix.training }}
        run: |
          configs=("--config=$TRAINING")
          [ "$DEVICE" = cpu ] || configs+=("--config=$DEVICE")
          tools/bazel test "${configs[@]}" "//tests/runtime:variant_test_${DEVICE}_$TRAINING"
          tools/bazel build "${configs[@]}" --output_groups=+sizes //:wheel

      - uses: actions/upload-artifact@v4
        if: matrix.device != 'everything'
        with:
          name: sizes-${{ matrix.device }}-${{ matrix.training }}
          path: bazel-bin/wheel.sizes.json

      - name: Run the linters and all tests
        if: matrix.device == 'everything'
        run: .ci/run
