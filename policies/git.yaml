# The user's git settings that come through, as `section.key`, whatever the subsection. The rest
# names helpers, signing keys and editors that a sandbox does not have.
user_settings:
  - user.name
  - user.email
  - "author.*"
  - "committer.*"
  - include.path
  - includeif.path
  - "init.defaultbranch"
  - safe.directory
  # These decide what counts as changed.
  - core.autocrlf
  - core.eol
  - core.safecrlf
  - core.filemode
  - core.quotepath
  - core.excludesfile
  - core.attributesfile
  - "filter.*"
  - "color.*"
  - "log.*"
  - "status.*"
  - "pull.*"
  - merge.conflictstyle
  # Hooks run, confined.
  - core.hookspath
  - "hook.*"
  - push.default
  - push.autosetupremote
  - "rebase.*"
  # Mirrors and certificates
  - url.insteadof
  - http.sslcainfo

# Settings whose value is a command that git runs. A script of the workspace that one names is protected.
commands: [core.fsmonitor, core.pager, core.editor, core.sshcommand, core.askpass, core.gitproxy,
           core.alternaterefscommand, hook.command, sequence.editor, diff.external, diff.command,
           diff.textconv, merge.driver, filter.clean, filter.smudge, filter.process, "gpg.*program",
           gpg.defaultkeycommand, credential.helper, "pager.*", interactive.difffilter,
           remote.uploadpack, remote.receivepack, trailer.cmd, trailer.command, submodule.update,
           gc.recentobjectshook]

# Laid over all other settings under `git: commit`. Signing needs a key that no task has, and the
# rest would write files that are not listed below.
overrides: [commit.gpgsign=false, tag.gpgsign=false, gc.auto=0, maintenance.auto=false,
            core.splitindex=false, core.fsmonitor=false, pack.writereverseindex=false,
            fetch.writecommitgraph=false, worktree.userelativepaths=false]

# What a task may change in a git folder: in the workspace's with `git: commit`, and in one that it
# made itself. Whatever is not listed is refused. Names are compared in lower case; `*` stays within
# a component and `**` does not.
guard:
  # The first match decides. `NAME.lock` is a `temp` file wherever NAME is listed.
  files:
    - kind: never
      names:
        - "refs/replace/**"      # swaps one object for another
        - "**/objects/info/*alternates"  # names another object store
        - "**/.draft-*"          # Pinfold's own copy of a file, on its way into place

    # The task can make one, and can change or remove only those that it made.
    - kind: temp
      names: ["objects/tmp_*", "objects/tmp_*/**", "objects/*/tmp_*", "objects/pack/*.keep",
              "objects/pack/*.promisor", "index.*", "next-index-*", packed-refs.new, "shallow_*",
              "reftable/*.temp.*", "reftable/*.ref.*", "reftable/tables.list.*"]

    # These are only ever renamed into place, and their content is checked then.
    - {kind: config, names: [config]}
    - {kind: index, names: [index]}
    - {kind: ref, names: [head, "refs/**"]}
    - {kind: packed_refs, names: [packed-refs]}
    - {kind: table_list, names: [reftable/tables.list]}
    - {kind: shallow, names: [shallow]}
    # `git rebase --continue` and its like obey these, so each line must match one of `lines`.
    - kind: lines
      names: [rebase-merge/git-rebase-todo, sequencer/todo]
      # Every command but `exec`.
      lines: ["#*", "pick *", "p *", "reword *", "r *", "edit *", "e *", "squash *", "s *",
              "fixup *", "f *", "drop *", "d *", "label *", "l *", "reset *", "t *", "merge *",
              "m *", "update-ref *", "u *", "revert *", break, b, noop]
    - kind: lines
      names: [rebase-merge/strategy]  # any other strategy is a program
      lines: [ort, recursive, resolve, octopus, ours, subtree]
    - kind: lines
      names: [sequencer/opts]
      lines: ['\[options]', "strategy = ort", "strategy = recursive", "strategy-option = *",
              "no-commit = *", "edit = *", "allow-* = *", "keep-* = *", "drop-* = *",
              "signoff = *", "record-origin = *", "mainline = *", "default-msg-cleanup = *"]
    - kind: lines
      names: [rebase-apply/apply-opt]  # some options of `git apply` name a file to write
      lines: ["'-[pC][0-9]'", "'--ignore-whitespace'", "'--reject'", "'--whitespace=fix'",
              "'--whitespace=nowarn'"]

    # Once in place these never change. An object must have the content that its name promises.
    - {kind: object, names: ["objects/[0-9a-f][0-9a-f]/*"]}
    - {kind: lfs_object, names: ["lfs/objects/*/*/*"]}
    - {kind: pack, names: ["objects/pack/pack-*.pack"]}
    - {kind: pack_index, names: ["objects/pack/pack-*.idx"]}
    - {kind: table, names: ["reftable/*.ref", "reftable/*.log"]}

    # They lead git to another folder, so Pinfold writes them.
    - {kind: gitdir, names: [gitdir]}
    - {kind: commondir, names: [commondir]}

    # A log goes only together with its ref. The list of stashes is one.
    - {kind: log, names: ["logs/**"]}

    # Git reads these as data.
    - kind: free
      names: ["*_head", "*_editmsg", "*_msg", "merge_*", auto_merge, "bisect_*", "notes_merge_*",
              edit_description, locked, "*.patch", "*.diff", ".*.sw?", "sed??????",
              "rebase-merge/**", "rebase-apply/**",
              "sequencer/*", "rr-cache/**", "lfs/tmp/**", "lfs/incomplete/**", "lfs/bad/*",
              "lfs/cache/**", "lfs/logs/*"]

  dirs: [objects, "objects/*", "objects/tmp_*/**", refs, "refs/**", logs, "logs/**", reftable, lfs,
         "lfs/**", rebase-merge, rebase-apply, sequencer, rr-cache, "rr-cache/*", worktrees]
  # They stay even when empty.
  kept_dirs: [objects, objects/pack, objects/info, refs, refs/heads, refs/tags, reftable]
  # What all worktrees share. The rest belongs to one, which must be in the workspace.
  shared: [config, "config.lock", "packed-refs*", "shallow*", "objects/**", "refs/**", logs,
           "logs/refs", "logs/refs/**", "reftable/*", lfs, "lfs/**", rr-cache, "rr-cache/**", worktrees]

  # In a repository of the task's own these are free as well: it holds no history of yours.
  own_files: [head, "refs/**", "logs/**", "objects/**", "reftable/*", packed-refs, shallow, "lfs/**",
              description, "hooks/*.sample", info/exclude, "info/refs*", info/sparse-checkout, gc.pid,
              "gc.log", "_git2_*"]
  own_dirs: [hooks, info, branches, "objects/**"]
  # `git init` tries whether links work. Nothing reads these.
  own_links: ["t??????", "_git2_*"]

  # A folder is a bare repository when it holds HEAD, objects and refs. These names count there.
  bare_names: [head, head.lock, "*_head", config, config.lock, config.worktree, commondir, hooks,
               objects, refs, "packed-refs*", reftable, logs, info, modules, worktrees, shallow,
               shallow.lock, remotes, branches, index, index.lock, gc.log]

  # The settings that a task may change, as `section.key`, whatever the subsection. None runs a
  # program or names a place. `branch.remote` must name a remote that exists.
  settings: [branch.remote, branch.merge, branch.rebase, branch.description, "branch.*-merge-base",
             user.name, user.email, pull.rebase, pull.ff, push.default, push.autosetupremote,
             lfs.repositoryformatversion, lfs.access, lfs.locksverify]
  # And in a repository of its own. A `remote.url` cannot name a helper program.
  own_settings: [core.repositoryformatversion, core.filemode, core.bare, core.logallrefupdates,
                 core.ignorecase, core.symlinks, core.precomposeunicode, core.autocrlf, core.eol,
                 core.safecrlf, core.quotepath, "core.sparsecheckout*", extensions.objectformat,
                 extensions.refstorage, remote.url, remote.fetch, remote.mirror, remote.tagopt,
                 remote.promisor, remote.partialclonefilter, "receive.deny*", commit.gpgsign,
                 tag.gpgsign, gc.auto, gc.autodetach, maintenance.auto, init.defaultbranch,
                 merge.ff, merge.conflictstyle, "advice.*", "color.*"]
  # Installers of hooks set these. The change succeeds and is dropped.
  dropped_settings: [core.hookspath]

  # Programs that install hooks, by one of their first three arguments. What they write to
  # `hook_paths` succeeds and is dropped.
  installers: [husky, "*/husky", "*/husky/*", lefthook, "*/lefthook", "*/bin/pre-commit", pre_commit,
               prek, "*/prek", "*/simple-git-hooks", "*/simple-git-hooks/*", git-lfs, "*/git-lfs"]
  hook_paths: ["**/*.git/hooks", "**/*.git/hooks/*", "**/*.git/info", "**/*.git/info/lefthook*",
               "**/.husky", "**/.husky/.gitignore", "**/.husky/_", "**/.husky/_/*"]

  # Other commands only try to refresh the index, so refusing them its lock is not reported.
  writing_commands: [add, am, apply, checkout, cherry-pick, commit, merge, mv, pull, read-tree, rebase,
                     reset, restore, revert, rm, stash, switch, update-index]
