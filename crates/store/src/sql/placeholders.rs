//! What the braces in the migrations and the views stand for on each engine.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flavor {
    Sqlite,
    Postgres,
}

impl Flavor {
    /// Also drops the comments, which SQLite would keep and read again at every opening.
    pub fn expand(self, sql: &str) -> String {
        let code = Vec::from_iter(sql.lines().map(str::trim).filter(|line| !line.starts_with("--"))).join("\n");
        let mut parts = code.split('{');
        let start = parts.next().unwrap_or_default().to_owned();
        parts.fold(start, |expanded, part| {
            let (placeholder, rest) = part.split_once('}').expect("each placeholder is closed");
            expanded + &self.meaning(&Vec::from_iter(placeholder.split(' '))) + rest
        })
    }

    fn meaning(self, words: &[&str]) -> String {
        use Flavor::*;
        match (self, words) {
            (Sqlite, ["clustered"]) => "without rowid".to_owned(),
            (Postgres, ["bytewise"]) => "collate \"C\"".to_owned(),
            (Postgres, ["public"]) => "jobs.".to_owned(),
            (Postgres, ["roomy"]) => "with (fillfactor = 40)".to_owned(),
            (_, ["clustered" | "bytewise" | "public" | "roomy"]) => String::new(),
            (_, ["object", members @ ..]) => format!("{{{}}}", members.join(" ")),
            (Sqlite, ["uuid", text]) => (*text).to_owned(),
            (Postgres, ["uuid", text]) => format!("cast({text} as uuid)"),
            // In integers, since it is indexed and releases of SQLite round fractions differently.
            (Sqlite, ["time", micros]) => {
                format!("datetime({micros} / 1000000, 'unixepoch') || printf('.%06d', {micros} % 1000000)")
            }
            (Postgres, ["time", micros]) => format!("to_timestamp({micros} / 1e6::float8)"),
            (Sqlite, ["micros", time]) => {
                format!("unixepoch(substr({time}, 1, 19)) * 1000000 + cast(substr({time}, 21) as integer)")
            }
            (Postgres, ["micros", time]) => format!("cast(extract(epoch from {time}) * 1000000 as bigint)"),
            (Sqlite, ["json", text, path @ ..]) => {
                format!("json_extract({text}, '${}')", String::from_iter(path.iter().map(|key| sqlite_path_step(key))))
            }
            // PostgreSQL refuses a whole document over one NUL, and a target's message can hold one.
            (Postgres, ["json", text, path @ ..]) => {
                format!(r"(replace({text}, E'\\u0000', E'\\ufffd')::json #>> '{{{}}}')", path.join(","))
            }
            // After `cross join`, it is read through its key. Left alone, both planners scan it whole for a day's steps.
            (Sqlite, ["step_by_step", table, alias, steps]) => {
                format!("{table} {alias} on {alias}.step_key = {steps}.step_key")
            }
            // Every row is in this range, which PostgreSQL takes for a narrow one. Expecting an average job's executions
            // and an average step's targets, it would spend a second on compiling the plan.
            (Postgres, ["step_by_step", table, alias, steps]) => format!(
                "lateral (select * from {table} where step_key = {steps}.step_key
                          and ordinal between (select {}) and (select {}) offset 0) {alias}",
                i64::MIN + 1,
                i64::MAX
            ),
            _ => panic!("{words:?} is no placeholder"),
        }
    }
}

fn sqlite_path_step(key: &str) -> String {
    match key.parse::<i32>() {
        Ok(from_end @ ..0) => format!("[#{from_end}]"),
        Ok(index) => format!("[{index}]"),
        Err(_) => format!(".{key}"),
    }
}
