//! Timing and reporting. Times are in milliseconds, from the first byte sent to the last byte read.

use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::harness::{Batch, Client, FormatCode, Parameter};
use crate::shapes::{QUERY_TEMPLATES, QueryTemplate, substitute_constants};

#[derive(Clone, Copy, Debug)]
pub enum Protocol {
    Simple,
    /// Parse, Bind, Describe, Execute and Sync for each query.
    Unnamed,
    /// Bind, Execute and Sync of a statement that was parsed once.
    Prepared,
}

pub fn time_batch(client: &mut Client, batch: &Batch) -> f64 {
    time_and_count_rows(client, batch).0
}

pub fn time_and_count_rows(client: &mut Client, batch: &Batch) -> (f64, usize) {
    let start = Instant::now();
    let row_count = client.count_rows(batch);
    (start.elapsed().as_secs_f64() * 1000.0, row_count)
}

/// The time that this share of `latencies_ms` stays within.
pub fn percentile(latencies_ms: impl IntoIterator<Item = f64>, fraction: f64) -> f64 {
    let mut latencies_ms: Vec<f64> = latencies_ms.into_iter().collect();
    latencies_ms.sort_by(f64::total_cmp);
    latencies_ms[((latencies_ms.len() - 1) as f64 * fraction).round() as usize]
}

pub fn median(latencies_ms: impl IntoIterator<Item = f64>) -> f64 {
    percentile(latencies_ms, 0.5)
}

pub fn geometric_mean(latencies_ms: &[f64]) -> f64 {
    (latencies_ms.iter().map(|time| time.ln()).sum::<f64>() / latencies_ms.len() as f64).exp()
}

/// The median time of each query, over constants that are drawn anew for each run and are the same for every caller.
pub fn time_each_query(
    client: &mut Client,
    format_sql: fn(&QueryTemplate) -> String,
    protocol: Protocol,
    run_count: usize,
) -> Vec<f64> {
    let mut rng = Rng::with_seed(1);
    let mut time_template = |template: &QueryTemplate| {
        let sql = format_sql(template);
        time_batch(client, &Batch::new().close_statement("timed").parse("timed", &sql, &[]).sync());
        median((0..run_count).map(|_| {
            let constants = (template.generate_constants)(&mut rng);
            let parameters: Vec<_> = constants.iter().map(|constant| Parameter::text(constant)).collect();
            let batch = match protocol {
                Protocol::Simple => Batch::new().query(substitute_constants(&sql, &constants)),
                Protocol::Unnamed => Batch::extended(&sql, &parameters, FormatCode::Text),
                Protocol::Prepared => Batch::new().bind("", "timed", &parameters, &[]).execute("", 0).sync(),
            };
            time_batch(client, &batch)
        }))
    };
    QUERY_TEMPLATES.iter().map(&mut time_template).collect()
}

/// What several clients got done, each sending its next query as soon as it had an answer.
pub struct LoadResult {
    /// Queries a second.
    pub queries_per_second: f64,
    pub latencies_ms: Vec<f64>,
}

impl LoadResult {
    const WARM_UP: Duration = Duration::from_millis(300);
    const DURATION: Duration = Duration::from_secs(2);

    /// Each client goes round `batches` from a place of its own.
    pub fn run(clients: usize, connect: impl Fn() -> Client, batches: &[Batch]) -> LoadResult {
        let clients: Vec<_> =
            (0..clients).map(|client_index| (client_index * batches.len() / clients, connect())).collect();
        let start = Instant::now();
        let work = |(first, mut client): (usize, Client)| {
            let mut latencies_ms = batches.iter().cycle().skip(first).map(|batch| time_batch(&mut client, batch));
            latencies_ms.find(|_| start.elapsed() > LoadResult::WARM_UP);
            latencies_ms
                .take_while(|_| start.elapsed() < LoadResult::WARM_UP + LoadResult::DURATION)
                .collect::<Vec<_>>()
        };
        let latencies_ms: Vec<f64> = thread::scope(|scope| {
            let threads: Vec<_> = clients.into_iter().map(|client| scope.spawn(move || work(client))).collect();
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        LoadResult { queries_per_second: latencies_ms.len() as f64 / LoadResult::DURATION.as_secs_f64(), latencies_ms }
    }
}

/// Prints a row for each query and a column for each way of running it, then the geometric means.
pub fn print_table(title: &str, names: &[&str], columns: &[(&str, &[f64])]) {
    let width = names.iter().map(|name| name.len()).fold("geometric mean".len(), usize::max);
    let print_row = |name: &str, cell: &dyn Fn(&str, &[f64]) -> String| {
        let cells: String =
            columns.iter().map(|(heading, latencies_ms)| format!(" {:>15}", cell(heading, latencies_ms))).collect();
        println!("{name:<width$}{cells}");
    };
    println!("\n== {title}");
    print_row("median, ms", &|heading, _| heading.into());
    for (index, name) in names.iter().enumerate() {
        print_row(name, &|_, latencies_ms| format!("{:.3}", latencies_ms[index]));
    }
    print_row("geometric mean", &|_, latencies_ms| format!("{:.3}", geometric_mean(latencies_ms)));
}

/// Prints two columns of the 13 queries, and how many times the first's mean is the second's.
pub fn print_comparison(title: &str, first: (&str, &[f64]), second: (&str, &[f64])) {
    print_table(title, &QUERY_TEMPLATES.map(|template| template.name), &[first, second]);
    println!("{} / {}: {:.2}x", first.0, second.0, geometric_mean(first.1) / geometric_mean(second.1));
}
