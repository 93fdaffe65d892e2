# Joined to task.yaml when there is no network namespace. Landlock's port rules would not do: they
# ignore addresses.
version: 1
otherwise: allow

constants:
  AF_INET: 2
  AF_INET6: 10

rules:
  - calls: [socket]
    when: [{arg: 0, is: [AF_INET, AF_INET6]}]
    then: EACCES
    reason: without a network namespace even the loopback is the host's
