# Sweeps what a pull request changed, once a maintainer has labelled it `sweep`.
# It compares that with the last good night, and posts the comparison.
name: Sweep
on:
  pull_request:
    types: [labeled, synchronize]
permissions:
  contents: read
  pull-requests: write
jobs:
  sweep:
    # A recipe can run any command on the cluster, so a fork's never gets here.
    if: >-
      contains(github.event.pull_request.labels.*.name, 'sweep')
      && github.event.pull_request.head.repo.full_name == github.repository
      && (github.event.action != 'labeled' || github.event.label.name == 'sweep')
    # On the job, so that another label, for which it is skipped, cancels no sweep.
    concurrency:
      group: sweep-${{ github.event.pull_request.number }}
      cancel-in-progress: true
    runs-on: self-hosted
    timeout-minutes: 720
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - id: sweep
        uses: YOUR-ORG/infersweep@main
        with:
          recipes: recipes/
          cluster: cluster.yaml
          fail-fast: true
          changed-since: ${{ github.event.pull_request.base.sha }}
          baseline: /shared/infersweep/nightly/baseline
          runs: /shared/infersweep/runs
          environment: /shared/infersweep/venv
      - if: ${{ !cancelled() && steps.sweep.outputs.comparison != '' }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
          COMPARISON: ${{ steps.sweep.outputs.comparison }}
        run: gh pr comment "$NUMBER" --body-file - <<< "$COMPARISON"
