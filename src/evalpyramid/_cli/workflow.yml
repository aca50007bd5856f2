# A live run on the default branch is the baseline, and its store is kept in the cache. A pull request
# plays its trials on that run's recordings, and pays only for what it touches.
name: Evals

on:
  pull_request:
  push:
    branches: [@BRANCH@]
  # Recordings expire after seven days, and so does a cache that nobody reads.
  schedule:
    - cron: "17 3 * * 1,4"
  workflow_dispatch:

permissions:
  contents: read

# A newer push makes a pull request's run pointless, and trials cost money.
concurrency:
  group: evals-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  evals:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    defaults:
      run:
        working-directory: @DIRECTORY@
    env:
      KIND: ${{ github.event_name == 'pull_request' && 'change' || 'live' }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false

      - uses: actions/setup-python@v7
        with:
          python-version: "@PYTHON@"

      # evalpyramid has to be among the requirements that this installs.
      - name: Install the project
        run: |
          @INSTALL@

      # This commit's own store if the job is being run again, or else the newest live one.
      # It holds prompts and replies, and any pull request's workflow can read it.
      - uses: actions/cache/restore@v6
        id: store
        with:
          path: @STORE@
          key: evals-${{ env.KIND }}-${{ github.sha }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: |
            evals-change-${{ github.sha }}-
            evals-live-

      - name: Run the evals live, as the baseline
        if: github.event_name != 'pull_request'
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        run: |
          if [ -d .evalpyramid ]; then evalpyramid prune --keep 7; fi
          python -m pytest -m agent_eval --eval-name main --eval-trials 10@THRESHOLD@
          # A run in which nothing passed can be no baseline.
          evalpyramid gate main --min-pass-rate 0.0001 > /dev/null ||
            { echo "::error::No trial passed."; exit 1; }

      - name: Run the evals against the baseline
        if: github.event_name == 'pull_request'
        env:
          # A pull request from a fork gets no secrets, and needs none for what it does not touch.
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        run: |
          run="${GITHUB_HEAD_REF:-$(git branch --show-current)}@$(git rev-parse --short=8 HEAD)"
          if evalpyramid show "$run" > /dev/null 2>&1; then
            # Drawing anew until a run ships would let any change through.
            python -m pytest -m agent_eval --eval-resume "$run" --eval-retry-errors
          elif evalpyramid show main > /dev/null 2>&1; then
            python -m pytest -m agent_eval --eval-name "$run" \
              --eval-baseline main --eval-reuse --eval-confidence 0.95 --eval-margin 0.05
          else
            echo "::warning::There is no baseline yet. Run this workflow on the default branch."
            python -m pytest -m agent_eval --eval-name "$run"
          fi

      - uses: actions/cache/save@v6
        if: always() && steps.store.outputs.cache-primary-key != ''
        with:
          path: @STORE@
          key: ${{ steps.store.outputs.cache-primary-key }}

      # To replay a failing trial on your own machine, first: evalpyramid import run.jsonl
      - name: Write the report
        if: ${{ !cancelled() }}
        run: |
          mkdir -p "$RUNNER_TEMP/evals"
          evalpyramid report --output "$RUNNER_TEMP/evals/report.html"
          evalpyramid export > "$RUNNER_TEMP/evals/run.jsonl"

      # These hold your agent's prompts and replies, and anyone who can read the repository can
      # fetch them.
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: evals-report-${{ github.run_attempt }}
          path: ${{ runner.temp }}/evals
          retention-days: 14
