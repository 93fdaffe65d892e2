# An operator policy for a CI runner that builds pull requests. Install it as
# /etc/pinfold/policy.yaml, or pass it with --policy from outside the checkout.

# Contracts may reach the package registries, and no other host.
ceiling:
  network: ["registry:npm", "registry:cargo"]

# Only the release checkout's `publish` task may upload, with a token that it never sees.
allow:
  - workspace: /srv/release
    tasks: [publish]
    network: ["publish:npm"]
    secrets: ["NPM_TOKEN@registry:npm"]

deny:
  tasks: [deploy]
  env: [GITHUB_TOKEN, ACTIONS_RUNTIME_TOKEN]
