# Joined to task.yaml when root starts a task and no user namespace can show it another uid.
version: 1
otherwise: allow

rules:
  - calls: [chown, fchown, lchown, fchownat]
    then: ignore
    reason: programs that see uid 0 give files away, and fail when they cannot; files stay root's
