//! Superset's and Tableau's queries on the flights data, with the result cache off.

use crate::harness::{Batch, Endpoint, Gateway, workloads};
use crate::measure::{geometric_mean, median, print_table, time_batch};

pub fn run(database: &Endpoint) {
    let gateway = Gateway::start(database);
    let (mut direct, mut proxied) = (database.connect(), gateway.connect());
    proxied.run("DROP CUBE IF EXISTS traffic");
    let build = time_batch(&mut proxied, &Batch::new().query(workloads::read_file("flights/cube.sql")));
    proxied.run("SET cubegate.result_cache = off");

    let queries: Vec<_> =
        ["flights/superset.sql", "flights/tableau.sql"].into_iter().flat_map(workloads::read_queries).collect();
    let batches: Vec<_> = queries.iter().map(|query| Batch::new().query(&query.sql)).collect();
    let first: Vec<_> = batches.iter().map(|batch| time_batch(&mut proxied, batch)).collect();
    let repeated: Vec<_> =
        batches.iter().map(|batch| median((0..9).map(|_| time_batch(&mut proxied, batch)))).collect();
    let raw: Vec<_> = batches.iter().map(|batch| median((0..3).map(|_| time_batch(&mut direct, batch)))).collect();

    let names: Vec<_> = queries.iter().map(|query| query.name.as_str()).collect();
    let columns = [("direct", &raw[..]), ("first seen", &first), ("repeated", &repeated)];
    print_table(&format!("Flights (the cube was built in {:.2} s)", build / 1000.0), &names, &columns);
    for (heading, times) in &columns[1..] {
        let slower: Vec<_> =
            (0..names.len()).filter(|&index| times[index] > raw[index]).map(|index| names[index]).collect();
        let speedup = geometric_mean(&raw) / geometric_mean(times);
        println!("direct / {heading}: {speedup:.1}x; slower than direct: {slower:?}");
    }
    let forwarded = queries.iter().filter(|query| proxied.get_route(&query.sql) == "upstream");
    println!("forwarded, of {}: {:?}", names.len(), forwarded.map(|query| &query.name).collect::<Vec<_>>());
    proxied.run("DROP CUBE traffic");
}
