name: amplifier-agent code
description: Give the coding agent one task, in a sandbox, and keep its changes only if your checks pass.

inputs:
  prompt:
    description: The task.
  prompt-file:
    description: A file that holds the task, in place of prompt.
  check:
    description: Commands that must pass, one on each line.
  setup:
    description: Commands that run before the model and before the checks, one on each line.
  protect:
    description: Patterns of paths that the model may not change, one on each line.
  allow-host:
    description: Hosts that the sandbox may reach, one on each line.
  provider:
    description: The provider. The default is the first with credentials.
  model:
    description: The provider's model.
  max-cost:
    description: Stop once this many dollars are spent.
  sandbox:
    description: With false, the model's commands run on the runner, with its secrets and network.
    default: "true"
  args:
    description: More flags of `amplifier-agent code`. Quotes group words, and nothing is expanded.
  working-directory:
    description: The folder to work in.
    default: .
  executable:
    description: An installed amplifier-agent, by path or by name. The default installs this action's version.

outputs:
  status:
    description: How the task ended, such as applied, unchanged or checks_failed.
    value: ${{ steps.agent.outputs.status }}
  applied:
    description: Whether changes from the sandbox are in the workspace, as true or false.
    value: ${{ steps.agent.outputs.applied }}
  reply:
    description: The model's last message.
    value: ${{ steps.agent.outputs.reply }}
  cost:
    description: Dollars spent. Empty if the price is unknown.
    value: ${{ steps.agent.outputs.cost }}
  session-id:
    description: The session, for --resume and the sessions commands.
    value: ${{ steps.agent.outputs.session-id }}
  results:
    description: A folder with result.json, reply.md, trajectory.json and, for work that was not applied, patch.diff.
    value: ${{ steps.agent.outputs.results }}

runs:
  using: composite
  steps:
    - id: agent
      shell: bash
      # An expression in this script would be run as code, so inputs travel in variables.
      run: exec python3 -I "$GITHUB_ACTION_PATH/main.py"
      env:
        ACTION_REF: ${{ github.action_ref }}
        ACTION_REPOSITORY: ${{ github.action_repository }}
        INPUT_PROMPT: ${{ inputs.prompt }}
        INPUT_PROMPT_FILE: ${{ inputs.prompt-file }}
        INPUT_CHECK: ${{ inputs.check }}
        INPUT_SETUP: ${{ inputs.setup }}
        INPUT_PROTECT: ${{ inputs.protect }}
        INPUT_ALLOW_HOST: ${{ inputs.allow-host }}
        INPUT_PROVIDER: ${{ inputs.provider }}
        INPUT_MODEL: ${{ inputs.model }}
        INPUT_MAX_COST: ${{ inputs.max-cost }}
        INPUT_SANDBOX: ${{ inputs.sandbox }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_WORKING_DIRECTORY: ${{ inputs.working-directory }}
        INPUT_EXECUTABLE: ${{ inputs.executable }}
