# What `pinfold audit` recognises. None of it decides what a task may do.

# A command pattern is a program's name, then its operands in order. `|` offers a choice, `*` stands
# for any text and `...` for any number of operands. A flag may be anywhere, and others are skipped.
acts:
  publishes:
    - npm|pnpm|yarn|bun|lerna|changeset|vsce|ovsx|deno|jsr publish|unpublish|deprecate
    - yarn npm publish
    - cargo publish|yank
    - twine upload
    - uv|poetry|flit|hatch|pdm|maturin publish
    - gem push|yank
    - dotnet nuget push
    - mvn|mvnw ... deploy|deploy:*|release:perform
    - gradle|gradlew ... publish|publishPlugins|publishToSonatype|publishToMavenCentral|publish*To*Repository
    - docker|podman|buildah|helm|oras|crane push
    - docker|podman image|compose|manifest push
    - gh release create|upload|edit|delete
    - gh pr merge
    - git push
    - goreleaser release
    - semantic-release|release-it|np|gh-pages
    - docker ... build|bake --push
    - mkdocs gh-deploy
    - mix hex.publish
    - pod trunk push
    - dart|flutter pub publish
    - anaconda upload
  deploys:
    - terraform|tofu|terragrunt apply
    - pulumi up
    - kubectl|oc apply|create|replace|patch|scale|set|drain
    - kubectl|oc rollout restart|undo
    - helm install|upgrade|rollback
    - cdk|sam|serverless|sls|wrangler|firebase|fly|flyctl|netlify|vercel|kamal|eb|sst|dep deploy
    - vercel --prod
    - cap * deploy
    - railway up
    - helmfile apply|sync
    - argocd app sync
    - nomad job run
    - docker stack deploy
    - heroku container:release
    - gh workflow run
    - wrangler pages deploy
    - aws cloudformation deploy|create-stack|update-stack
    - aws s3 cp|mv|sync ... * s3://*
    - gsutil cp|mv|rsync ... * gs://*
    - scp|rsync ... * *:*
    - ssh *@*
    - ssh * *
    - aws lambda update-function-code
    - aws ecs update-service
    - gcloud app|run|functions deploy
    - az webapp deploy|up
    - ansible-playbook
  deletes:
    - terraform|tofu|terragrunt|pulumi|cdk destroy
    - kubectl|oc delete
    - helm uninstall|delete
    - serverless|sls remove
    - fly|flyctl|heroku ... destroy|apps:destroy|pg:reset
    - aws s3 rm|rb
    - aws * delete-*|terminate-*
    - gsutil rm|rb
    - gcloud|az|doctl ... delete
    - gh repo delete
    - gh api ... DELETE
    - curl ... DELETE
    - curl -XDELETE
  # These two may well stay on this machine.
  drops a database:
    - dropdb
    - mysqladmin drop
    - psql|mysql|mariadb|sqlite3 ... *DROP?TABLE*|*DROP?DATABASE*|*DROP?SCHEMA*|*TRUNCATE?*|*drop?table*|*drop?database*|*drop?schema*
    - mongo|mongosh ... *dropDatabase*
    - redis-cli ... flushall|flushdb|FLUSHALL|FLUSHDB
    - prisma migrate reset
    - rails|rake db:drop|db:reset
    - artisan migrate:fresh|db:wipe
    - flyway clean
    - liquibase drop-all|dropAll
    - alembic downgrade base
    - manage.py|django-admin flush|reset_db
    - python* manage.py flush|reset_db
    - mix ecto.drop|ecto.reset
    - sqlx|diesel database drop|reset
    - dotnet ef database drop
    - supabase db reset
  discards work:
    - git reset --hard
    - git clean -f*|-[a-z]*f*|--force
    - git checkout|restore ... .
    - find ~|/|$HOME -delete
    - git stash clear|drop
    - git branch -D
    - git filter-branch|filter-repo
    - docker|podman system|volume prune|rm
    - docker|podman compose down -v|--volumes
    - docker-compose down -v|--volumes

# With nothing after these, the caller's arguments choose what is done.
whole_tools:
  - sh|bash|dash|zsh|eval|node|deno|python|python2|python3*|ruby|perl|php
  - npm|pnpm|yarn|bun|pip|pip3|uv|poetry|cargo|go|mvn|mvnw|gradle|gradlew|dotnet|bundle|rake|make|just
  - git|gh|docker|podman|kubectl|helm|terraform|tofu|pulumi|aws|gcloud|az|ssh|curl|wget|psql|mysql
  - npm|pnpm|yarn|bun run|run-script
  - docker|podman run|exec|compose
  - find *

# With one of these a command only says what it would do.
rehearsals: [--dry-run, --dry-run=client, --dry-run=server, --dry-run=true, --dryrun, --check,
             --syntax-check, --snapshot, --help, --version]

# A task whose name has one of these words is material, whatever its command shows.
material_names: [publish, deploy]

# A task whose name has one of these words verifies something, and `diff` counts it as a check.
checking_names: [test, tests, e2e, lint, clippy, vet, check, checks, typecheck, verify, validate, audit, scan]

# Words before the real command.
wrappers:
  - "!|{|if|then|elif|else|do|while|until|time|exec|env|sudo|doas|nice|nohup|xargs|cross-env"
  - npx|bunx|uvx|corepack
  - timeout *
  - npm|pnpm|yarn|bundle exec|dlx
  - uv|poetry|pipenv|pdm|pipx run

# The flags of wrappers and interpreters whose value is the next word.
valued_flags:
  sudo|doas: [-u, -g, --user]
  env: [-u, -C]
  nice: [-n]
  xargs: [-n, -I, -P, -L]
  npx|bunx: [-p, --package]
  uv|uvx: [-p, --python, --with, --from, --group, --extra]
  sh|bash|dash|zsh: ["-*o"]
  node|tsx|ts-node: [-r, --require, --import, --loader, --env-file]
  python*: [-W, -X]
  ruby|perl: [-I, -r]

# Their operands are package scripts.
script_runners: [run-s, run-p, npm-run-all]

shells: [sh, bash, dash, zsh]
# Their first operand is a file that they run.
interpreters: [".", source, node, tsx, ts-node, python, python2, "python3*", ruby, perl, php, pwsh]
downloaders: [curl, wget]

# The files in its folder that decide what a program runs.
obeyed:
  npm|pnpm|bun: [package.json, .npmrc]
  yarn: [package.json, .npmrc, .yarnrc, .yarnrc.yml]
  cargo: [Cargo.toml, .cargo/config.toml]
  mvn|mvnw: [pom.xml]
  gradle|gradlew: [build.gradle, build.gradle.kts]
  uv|poetry|hatch|pdm|flit: [pyproject.toml]
  rake: [Rakefile]

# Those of them that `diff` compares whole. The others change with every version and dependency.
settings: [.npmrc, .yarnrc, .yarnrc.yml, .cargo/config.toml, Rakefile]

# The file that decides what each client installs.
locks: {npm: package-lock.json, pnpm: pnpm-lock.yaml, yarn: yarn.lock, bun: bun.lock}

# Package scripts that a client's own command runs, beside the `pre` and `post` of each.
lifecycle:
  install|i|ci: [install, prepare]
  publish: [prepublishOnly, pack, prepare, publish]
  pack: [pack, prepare]
  t: [test]

secret_variables: ["*TOKEN*", "*SECRET*", "*PASSWORD*", "*PASSWD*", "*PASSPHRASE*", "*CREDENTIAL*",
                   "*_KEY", "*APIKEY*", "*_PAT", "*_DSN", "*_AUTH", DATABASE_URL]

# What services begin their tokens with.
token_prefixes: [ghp_, gho_, ghu_, ghs_, ghr_, github_pat_, glpat-, npm_, pypi-, rubygems_, dckr_pat_, hf_,
                 sk-, sk_live_, rk_live_, xoxb-, xoxp-, xapp-, AKIA, ASIA, AIza, SG., dop_v1_, hvs.]

# Whoever knows the rest of such an address can use it.
secret_urls: [hooks.slack.com/services/, discord.com/api/webhooks/, api.telegram.org/bot]

# Beneath the home folder.
secret_files: [.ssh, .gnupg, .aws, .azure, .kube, .docker/config.json, .config/gcloud, .config/gh,
               .netrc, .npmrc, .pypirc, .git-credentials, .cargo/credentials.toml, .m2/settings.xml]

# Hosts where anyone can have an account, so a task that reaches one can send data to a stranger.
shared_hosts:
  anyone can push to a repository of their own there:
    [github.com, api.github.com, gist.github.com, uploads.github.com, gitlab.com, bitbucket.org]
  anyone can serve files from it:
    [raw.githubusercontent.com, gist.githubusercontent.com, objects.githubusercontent.com]
  anyone can own a bucket there:
    [s3.amazonaws.com, storage.googleapis.com, www.googleapis.com]
  anyone can receive messages there:
    [hooks.slack.com, slack.com, discord.com, api.telegram.org, pastebin.com, webhook.site]
  it resolves any name, which carries data to that name's owner:
    [dns.google, cloudflare-dns.com, one.one.one.one, dns.quad9.net, 1.1.1.1, 8.8.8.8, 9.9.9.9]

# Anyone can get a name beneath these, so a wildcard over one is open to strangers.
shared_parents: [s3.amazonaws.com, cloudfront.net, storage.googleapis.com, appspot.com, run.app,
                 cloudfunctions.net, web.app, blob.core.windows.net, azurewebsites.net, github.io,
                 githubusercontent.com, gitlab.io, herokuapp.com, vercel.app, netlify.app, pages.dev,
                 workers.dev, r2.dev, fly.dev, onrender.com, ngrok.io, ngrok-free.app, trycloudflare.com]
