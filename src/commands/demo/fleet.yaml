# The demo's fleet. After a change: sqlfleet --job-db jobs.db apply fleet.yaml

# A weight of 100 makes each busy second cost 100 CU-seconds, so that a small fleet can exhaust a capacity.
servers:
  eu-west: { url: "sqlite:eu-west", weight: 100 }
  us-east: { url: "sqlite:us-east", weight: 100 }
  ap-south: { url: "sqlite:ap-south", weight: 100, max_connections: 4 }
  warehouse: { url: "sqlite:." }

target_groups:
  tenants:
    include: [{ server: eu-west }, { server: us-east }, { server: ap-south }]
  vets:
    include:
      - { server: eu-west, databases: "*-vets.db" }
      - { server: us-east, databases: "*-vets.db" }
      - { server: ap-south, databases: "*-vets.db" }
  west:
    include: [{ server: eu-west }, { server: us-east }]
    exclude: [{ server: eu-west, databases: "alder-*" }]

capacities:
  default: { size: F256 }
  analytics: { size: F2 }
workspaces:
  analytics: { capacity: analytics }

jobs:
  collect-usage:
    description: Counts each tenant's users and unpaid invoices into one table.
    schedule: { every: 15s }
    steps:
      - name: collect
        target_group: tenants
        mode: read-only
        output: { server: warehouse, database: reports.db, table: usage }
        sql: |
          select (select count(*) from users) as users,
                 (select count(*) from invoices where not paid) as unpaid

  add-indexes:
    description: A migration. The vets lack a column, and a few shops billed someone twice.
    steps:
      - name: migrate
        target_group: vets
        mode: idempotent
        sql: create index if not exists users_by_joined on users (joined)
      - name: index
        target_group: tenants
        mode: idempotent
        retry: { attempts: 0 }
        sql: |
          create index if not exists invoices_by_due on invoices (due);
          create index if not exists users_by_locale on users (locale);
          create unique index if not exists invoices_once on invoices (user_id, due, cents);

  send-reminders:
    description: Notes overdue invoices. It waits for three tenants that hold long transactions.
    schedule: { every: 1m }
    steps:
      - name: note
        target_group: tenants
        mode: idempotent
        retry: { initial: 4s, max: 8s }
        sql: |
          create table if not exists reminders (invoice_id integer primary key, noted text not null);
          insert or ignore into reminders
          select id, date('now') from invoices where not paid and due < date('now', '-30 days');

  score-customers:
    description: Background work, whose cost is spread over a day.
    workspace: analytics
    schedule: { every: 10m }
    steps:
      - name: score
        target_group: west
        mode: idempotent
        sql: |
          create table if not exists scores (user_id integer primary key, cents integer not null);
          replace into scores select user_id, sum(cents) from invoices where paid group by user_id;

  refresh-dashboards:
    description: Interactive work that uses more than its capacity has, and is then delayed and rejected.
    workspace: analytics
    class: interactive
    schedule: { every: 40s }
    steps:
      - name: refresh
        target_group: tenants
        mode: idempotent
        retry: { initial: 100ms, max: 100ms, attempts: 20 }
        sql: |
          create table if not exists dashboard (figure text primary key, value integer);
          replace into dashboard select 'revenue', sum(cents) from invoices where paid;

  check-integrity:
    description: Reads every page of every tenant.
    schedule: { cron: "30 2 * * *", time_zone: Europe/Rome }
    steps:
      - { name: check, target_group: tenants, mode: read-only, sql: pragma integrity_check }
