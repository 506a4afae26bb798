//! Mutated pos files: what is read from one is written and read back the same.

use std::path::Path;

use super::pos_file::parse_pos_file;
use super::*;
use crate::testing::fuzz::{GoOn, check_mutations, run_briefly, run_for_a_while};

const SAMPLES: [&str; 3] = [
    "/a.log\t0000000000000010\t0000000000000007\n/b.log\tffffffffffffffff\t00000008\r\n/a.log\t20\t9\n",
    "/a\t0000000000000300\t0000000000000007\tf:200:00000000000000aa:200:00000000000000bb:0000000000000300:17979cfe362a0000\n\
     /a\t0000000000000020\t0000000000000008\t1:010:00000000000000cc:010:00000000000000dd:0000000000000010:17979cfe362a0000\t/b\n",
    "\u{feff}pattern:/logs/%Y/*.log\tffffffffffffffff\t17979cfe362a0000\t1:000000006553f100\n",
];

fn fuzz(seed: u64, go_on: GoOn<'_>) -> (u64, u64) {
    check_mutations(seed, go_on, &SAMPLES, |_, input, random| {
        let by_inode = random.bool();
        let saved = parse_pos_file(input, Path::new("pos"), by_inode);
        // A path may start with a byte order mark, which is removed from the first line.
        let mut written = b"\n".to_vec();
        saved.patterns.iter().for_each(|(name, run)| write_pattern(&mut written, name, *run));
        for (path, positions) in &saved.positions {
            for position in positions {
                assert!(position.head.length.max(position.mark.before.length) <= WINDOW);
                write_position(&mut written, path, position, None);
            }
        }
        let again = parse_pos_file(&written, Path::new("pos"), by_inode);
        assert_eq!((again.positions, again.patterns), (saved.positions, saved.patterns));
        !saved.is_damaged
    })
}

#[test]
fn a_mutated_pos_file_is_read_as_it_is_written_again() {
    run_briefly(fuzz, 3000);
}

#[test]
#[ignore = "runs for TAILFWD_FUZZ_SECONDS"]
fn no_mutation_panics_or_hangs() {
    run_for_a_while(fuzz);
}
