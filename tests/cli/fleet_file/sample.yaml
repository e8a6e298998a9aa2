credentials:
  jobuser: { username: jobuser, password: { env: JOB_PASSWORD } }
  lister: { username: lister, password: { file: lister.secret } }
  reporter: { username: reporter, password: 0123 }

servers:
  eu1:
    url: postgres://db1.example.com:5432?sslmode=require
    credential: jobuser
    refresh_credential: lister
    max_connections: 32
    keep_warm: 4
    pools:
      premium: { databases: "gold_*" }
      trial: { database: admin, query: select name from trials }
  azure: { url: "mssql://jobs@contoso.database.windows.net" }
  edge: { url: "sqlite:." }

target_groups:
  tenants:
    include:
      - { server: EU1 }
      - { server: azure, pool: Pool1 }
      - { server: edge, databases: ["shop_*", 1e3, no] }
    exclude:
      - { server: eu1, pool: Premium }
      - { server: eu1, database: café }
  listed:
    include:
      - { server: eu1, database: shared, schemas: "tenant_*", refresh_credential: lister }
      - server: eu1
        catalogue: { database: admin, sql: select name as database from tenants }

jobs:
  nightly-usage:
    description: Counts users, naïvely
    schedule: { cron: "30 2 * * *", time_zone: Europe/Rome, start: 2100-01-01, end: 2101-01-01, missed: skip }
    steps:
      - name: collect
        target_group: [tenants, listed]
        sql: |
          select count(*) as users
          from users where plan = $(Plan)
        variables: { Plan: gold }
        mode: read-only
        timeout: 10m
        retry: { attempts: 3, initial: 2s, max: 90s, multiplier: 1.5, on: any }
        max_parallelism: 8
        output: { server: eu1, database: reports, table: bi.usage, credential: reporter }
      - { name: tidy, target_group: tenants, sql: delete from sessions, credential: jobuser, allow_use: true }
