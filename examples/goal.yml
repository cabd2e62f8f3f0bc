# A GitHub Actions workflow that works on a goal for longer than one job may run, and opens a pull request.
# Copy it to .github/workflows/goal.yml. docs/guide/long-task.md says what to set up.
name: Goal

on:
  workflow_dispatch:
    inputs:
      task:
        description: What to do
        required: true
      previous:
        description: The id of a run to go on from. Leave it empty to start afresh.

env:
  PREVIOUS: ${{ inputs.previous }}
  TASK: ${{ inputs.task }}
  BRANCH: lazarus/run-${{ github.run_id }}

jobs:
  # The model's code runs in this job alone, so its token cannot write.
  work:
    runs-on: ubuntu-latest
    timeout-minutes: 360
    permissions:
      contents: read
    outputs:
      status: ${{ steps.goal.outputs.status }}
    steps:
      - if: ${{ !inputs.previous }}
        uses: actions/checkout@v5
        with:
          persist-credentials: false
      # A session needs its checkpoints, which are beside it in the state folder, and the files as it left them.
      - if: ${{ inputs.previous }}
        uses: actions/cache/restore@v4
        with:
          key: lazarus-${{ inputs.previous }}
          path: |
            ~/.local/state/lazarus
            ${{ github.workspace }}
          fail-on-cache-miss: true
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Install
        env:
          SOURCE: ${{ vars.LAZARUS_SOURCE }}
        run: |
          pipx install "$SOURCE"
          pipx install uv
          uv sync
      - name: Work on the goal
        id: goal
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          JOB_TIME: 330m
        # The budgets are for all runs together. Status 124 means that only this job's time is up.
        run: |
          session=~/.local/state/lazarus/goal
          start=(--session-dir "$session" --prompt "$TASK" --until "pytest -q" --protect tests
            --max-time 20h --max-cost 50)
          if [ -n "$PREVIOUS" ]; then start=(--resume "$session"); fi
          status=0
          timeout --foreground --signal INT --kill-after 10m "$JOB_TIME" lazarus "${start[@]}" </dev/null || status=$?
          echo "status=$status" >>"$GITHUB_OUTPUT"
          case $status in 0 | 3 | 4 | 124) ;; *) exit "$status" ;; esac
      - if: ${{ !cancelled() && steps.goal.outputs.status }}
        uses: actions/cache/save@v4
        with:
          key: lazarus-${{ github.run_id }}
          path: |
            ~/.local/state/lazarus
            ${{ github.workspace }}
      - name: Make the branch and its description
        if: ${{ steps.goal.outputs.status != 124 }}
        run: |
          session=~/.local/state/lazarus/goal
          mkdir "$RUNNER_TEMP/result"
          git config user.name "github-actions[bot]"
          git config user.email "41898282+github-actions[bot]@users.noreply.github.com"
          lazarus export "$session" --format md --output "$RUNNER_TEMP/result/summary.md"
          cat "$RUNNER_TEMP/result/summary.md" >>"$GITHUB_STEP_SUMMARY"
          lazarus branch "$session" "$BRANCH"
          git bundle create "$RUNNER_TEMP/result/work.bundle" "$BRANCH" --not "$(git rev-list --max-parents=0 HEAD | head -1)"
      - if: ${{ steps.goal.outputs.status != 124 }}
        uses: actions/upload-artifact@v4
        with:
          name: result
          path: ${{ runner.temp }}/result

  go-on:
    needs: work
    if: ${{ needs.work.outputs.status == 124 }}
    runs-on: ubuntu-latest
    permissions:
      actions: write
    steps:
      - name: Start the next run
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh workflow run goal.yml --repo "$GITHUB_REPOSITORY" --ref "$GITHUB_REF_NAME" -f task="$TASK" -f previous="$GITHUB_RUN_ID"

  pull-request:
    needs: work
    if: ${{ needs.work.outputs.status != 124 }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/download-artifact@v5
        with:
          name: result
          path: ${{ runner.temp }}/result
      - name: Open the pull request
        env:
          GH_TOKEN: ${{ github.token }}
          STATUS: ${{ needs.work.outputs.status }}
        # Work that missed its goal becomes a draft.
        run: |
          git fetch "$RUNNER_TEMP/result/work.bundle" "$BRANCH:$BRANCH"
          git push origin "$BRANCH"
          draft=$([ "$STATUS" = 0 ] && echo false || echo true)
          gh pr create --head "$BRANCH" --base "$GITHUB_REF_NAME" --title "${TASK:0:72}" --draft="$draft" \
            --body-file "$RUNNER_TEMP/result/summary.md"
