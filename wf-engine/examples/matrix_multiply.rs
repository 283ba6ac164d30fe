//! Multiplies two matrices on the compute pool, distributing the rows across its threads.

use std::time::Instant;

use clap::Parser;
use wf::Task;

type Matrix = Vec<Vec<f64>>;

/// Multiplies two matrices on the compute pool, distributing the rows across its threads.
#[derive(Parser)]
struct Args {
    /// Number of rows and columns of each matrix.
    #[arg(default_value_t = 500, value_parser = clap::value_parser!(u16).range(1..=5000))]
    size: u16,
}

async fn multiply_matrices(left: Matrix, right: Matrix) -> wf::Result<Matrix> {
    let multiply_row = move |row: &Vec<f64>| {
        let mut sums = vec![0.0; right[0].len()];
        for (factor, right_row) in row.iter().zip(&right) {
            for (sum, value) in sums.iter_mut().zip(right_row) {
                *sum += factor * value;
            }
        }
        sums
    };
    wf::algorithm::map("matrix", left, multiply_row).await
}

fn main() -> wf::Result<()> {
    let size = usize::from(Args::parse().size);
    let generate_row = |_| (0..size).map(|_| f64::from(fastrand::u8(..10))).collect();
    let (left, right) = (
        (0..size).map(generate_row).collect(),
        (0..size).map(generate_row).collect(),
    );

    let start_time = Instant::now();
    let product = multiply_matrices(left, right).wait()?;
    println!(
        "{size} x {size} in {:.1?}; the top left corner:",
        start_time.elapsed()
    );
    for row in product.iter().take(4) {
        println!("{:8?}", &row[..size.min(4)]);
    }
    Ok(())
}
