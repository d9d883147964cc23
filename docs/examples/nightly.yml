# A fail-fast sweep each night, against the last good one.
name: Nightly
on:
  schedule:
    - cron: "17 2 * * *"
permissions:
  contents: read
concurrency: nightly
env:
  RUNS: /shared/infersweep/nightly
jobs:
  sweep:
    runs-on: self-hosted
    timeout-minutes: 720
    steps:
      - uses: actions/checkout@v4
      - id: last
        run: if [[ -e $RUNS/baseline ]]; then echo "good=$RUNS/baseline" >> "$GITHUB_OUTPUT"; fi
      - id: sweep
        uses: YOUR-ORG/infersweep@main
        with:
          recipes: recipes/
          cluster: cluster.yaml
          fail-fast: true
          baseline: ${{ steps.last.outputs.good }}
          runs: ${{ env.RUNS }}
          environment: /shared/infersweep/venv
      - env:
          RUN: ${{ steps.sweep.outputs.run }}
        run: ln -sfn "$RUN" "$RUNS/baseline"
