name: Pinfold
description: Installs Pinfold, gives it full confinement on Ubuntu's runners, and fails unless `pinfold prove` is PASS

inputs:
  git:
    description: The git URL of Pinfold's source, to build it from
    required: false
  rev:
    description: The commit to build, with `git`
    required: false
  prove_contract:
    description: Whether to prove the repository's contract too, beside the runner
    default: "true"

runs:
  using: composite
  steps:
    - name: Install Pinfold
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/install"
      env:
        PINFOLD_GIT: ${{ inputs.git }}
        PINFOLD_REV: ${{ inputs.rev }}
    - name: Confine and prove
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/prove"
      env:
        PINFOLD_PROVE_CONTRACT: ${{ inputs.prove_contract }}
