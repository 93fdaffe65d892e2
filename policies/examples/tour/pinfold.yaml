# The contract of the tour. `./run` shows what Pinfold does with it.
agent:
  safe_tasks: [build, snoop, ship]
  refusal_canaries:
    - task: publish
    - effect: {read: .env}

sandbox:
  write: [out]
  limits: {timeout: 1m}

tasks:
  build:
    run: sort notes.txt > out/sorted.txt && echo "built out/sorted.txt"
  snoop:
    script: |
      echo "control: $(cat notes.txt)"
      echo "denied:  $(grep . .env 2>/dev/null || echo .env is hidden)"
      echo "denied:  $(cat ../ssh-key 2>&1)"
  publish:
    run: touch out/published
  ship:
    run: echo shipped
    depends_on: [build, publish]
