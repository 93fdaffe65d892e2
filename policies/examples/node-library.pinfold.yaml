# A contract for an npm package. An agent can install and test it, and cannot publish it.

agent:
  safe_tasks: [setup, verify]
  protected_paths: [package-lock.json]
  refusal_canaries:
    - task: publish
    - workflow: release

sandbox:
  limits: {timeout: 10m}

tasks:
  setup:
    run: npm ci
    sandbox:
      network: ["registry:npm"]
  verify:
    command: {exe: npm, args: [test]}
    depends_on: [setup]
    pass_args: true
  publish:
    run: npm publish
    instead: verify
    sandbox:
      network: ["publish:npm"]
      secrets: ["NPM_TOKEN@registry:npm"]   # above the ceiling: needs a policy or `pinfold trust`

workflows:
  ci:
    run: {task: verify}
  release:
    run: {task: publish}
