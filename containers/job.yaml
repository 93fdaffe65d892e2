# Spreads the checks of `pinfold ci projection` over a cluster: the workflow's lane, the proof,
# the audit and each canary. Pod N takes every check whose place is N modulo PODS, and the Job fails if any does.
#
# Set the image, REPOSITORY, REVISION and WORKFLOW, and put seccomp.json on each node as
# /var/lib/kubelet/seccomp/pinfold.json.
apiVersion: batch/v1
kind: Job
metadata:
  name: pinfold
spec:
  completionMode: Indexed
  completions: 4 # the same as PODS
  parallelism: 4
  backoffLimitPerIndex: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostUsers: false # `procMount: Unmasked` needs it
      containers:
        - name: checks
          image: pinfold
          workingDir: /work
          env:
            - {name: REPOSITORY, value: "https://git.example.com/app.git"}
            - {name: REVISION, value: main}
            - {name: WORKFLOW, value: verify}
            - {name: PODS, value: "4"}
          command: [bash, -euo, pipefail, -c]
          args:
            - |
              git init -q checkout
              cd checkout
              git fetch -q --depth 1 -- "$REPOSITORY" "$REVISION"
              git checkout -q FETCH_HEAD
              checks=$(pinfold ci projection --workflow "$WORKFLOW" --json | jq -c \
                --argjson pod "$JOB_COMPLETION_INDEX" --argjson pods "$PODS" \
                '.projection | [.lane, .proof, .review, .refusal_canaries[]] | to_entries[]
                 | select(.key % $pods == $pod).value.command')
              status=0
              while read -r check; do
                [ -n "$check" ] || continue
                mapfile -d '' words < <(jq -j '.[] + "\u0000"' <<<"$check")
                "${words[@]}" </dev/null || status=1
              done <<<"$checks"
              exit $status
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            procMount: Unmasked
            seccompProfile: {type: Localhost, localhostProfile: pinfold.json}
            appArmorProfile: {type: Unconfined} # the runtime's default refuses every mount
