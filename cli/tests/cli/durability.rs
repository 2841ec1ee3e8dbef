//! No command overwrites, rewinds or deletes what the user has.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use cil_nets::Snapshot;

use crate::{
    contract::format_train_command,
    process::{SHORT, Scratch, wait_for},
    sac,
};

fn copy_directory(scratch: &Scratch, source: &str, target: &str) {
    assert!(
        Command::new("cp").arg("-r").args([scratch.path(source), scratch.path(target)]).status().unwrap().success()
    );
}

fn list_directory(directory: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap().flatten();
    entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix)).map(|entry| entry.path()).collect()
}

fn count_record_bytes(table: &Path) -> u64 {
    list_directory(table, "records-").iter().map(|path| path.metadata().unwrap().len()).sum()
}

#[test]
fn a_learner_whose_directory_was_replaced_writes_nothing_more() {
    let scratch = Scratch::new();
    let first = scratch.start(&format!("train {SHORT} --set steps=1e6 --set learner.eval_episodes=0 --out run"));
    wait_for("progress", || (!scratch.logged_steps("run").is_empty()).then_some(()));
    first.signal(libc::SIGSTOP);
    fs::rename(scratch.path("run"), scratch.path("moved")).unwrap();
    scratch.run(&format!("train {SHORT} --set seed=2 --out run"));
    let read_checkpoint = || fs::read(scratch.path("run/checkpoint/state.safetensors")).unwrap();
    let expected = read_checkpoint();
    first.signal(libc::SIGTERM);
    first.signal(libc::SIGCONT);
    first.fails(1, "removed, moved or replaced");
    assert!(read_checkpoint() == expected);
}

#[test]
fn a_study_leaves_foreign_results_alone() {
    let scratch = Scratch::new();
    fs::write(scratch.path("results.csv"), "my,data").unwrap();
    scratch.start("study smoke --out . --report-only").fails(2, "results.csv that no study wrote");
    assert_eq!(fs::read_to_string(scratch.path("results.csv")).unwrap(), "my,data");
}

#[test]
fn a_study_whose_directory_was_moved_writes_no_report_at_its_former_path() {
    let scratch = Scratch::new();
    let mut study = scratch.start("study smoke --device cpu --out study --jobs 1");
    study.logs("runs are to do");
    wait_for("a run", || scratch.path("study/runs").exists().then_some(()));
    fs::rename(scratch.path("study"), scratch.path("moved")).unwrap();
    study.fails(1, "removed, moved or replaced");
    assert!(!scratch.path("study/results.csv").exists());
}

#[test]
fn a_copy_of_a_run_does_not_rewind_the_table_of_the_original() {
    let scratch = Scratch::new();
    let mut replay = scratch.start("replay --listen 0 --dir tables");
    let replay_address = replay.address("the replay");
    let train = |out: &str, steps: u64| {
        let options = format!("--set steps={steps} --out {out} --listen 0 --replay {replay_address}");
        let mut learner = scratch.start(&format!("learner {} {options}", sac::SHORT));
        let _actor = scratch.start(&format!("actor --threads 1 --learner {}", learner.address("the learner")));
        learner.succeeds();
    };
    train("original", 256);
    copy_directory(&scratch, "original", "copy");
    train("original", 1024);
    let table = &list_directory(&scratch.path("tables"), "run-")[0];
    let expected = count_record_bytes(table);
    train("copy", 320);
    assert_eq!(count_record_bytes(table), expected);
}

#[test]
fn a_corrupt_or_missing_journal_loses_no_record() {
    let scratch = Scratch::new();
    scratch.run(&format!("train {} --out intact", sac::SHORT));
    for damage in ["first", "middle", "last", "missing"] {
        copy_directory(&scratch, "intact", damage);
        let journal = list_directory(&scratch.path(damage).join("replay"), "run-")[0].join("journal");
        let mut bytes = fs::read(&journal).unwrap();
        let offsets = [("first", 30), ("middle", bytes.len() / 2), ("last", bytes.len() - 1)];
        match offsets.into_iter().find(|(name, _)| *name == damage) {
            Some((_, offset)) => {
                bytes[offset] ^= 1;
                fs::write(journal, bytes).unwrap();
            }
            None => fs::remove_file(journal).unwrap(),
        }
        let mut run = scratch.start(&format!("train {} --set steps=1088 --out {damage}", sac::SHORT));
        assert!(run.logs("restored ").starts_with("1024 steps"), "{damage}");
        run.succeeds();
    }
}

#[test]
fn a_longer_run_keeps_the_former_final_policy() {
    let scratch = Scratch::new();
    let train = format!("train {SHORT} --set learner.keep_snapshots=1 --set learner.eval_episodes=0 --out run");
    scratch.run(&format!("{train} --set steps=1024"));
    let expected = fs::read(scratch.path("run/policy.safetensors")).unwrap();
    scratch.run(&train);
    assert!(fs::read(scratch.path("run/snapshots/final-000000001024.safetensors")).unwrap() == expected);
}

#[test]
fn a_run_resumes_after_a_return_overflows() {
    let scratch = Scratch::with_contract_envs();
    let train = format_train_command("Cue --set env.kwargs.reward_scale=-3e38");
    scratch.run(&train);
    assert!(scratch.run(&format!("{train} --set steps=640")).starts_with("trained 640 steps"));
}

#[test]
fn a_rewind_sets_later_snapshots_aside() {
    let scratch = Scratch::new();
    let train = "train lava-river --device cpu --out run --set env.size=5 --set algo.anneal=false";
    scratch.run(&format!("{train} --set steps=4096"));
    copy_directory(&scratch, "run/checkpoint", "backup");
    scratch.run(&format!("{train} --set steps=40000"));
    let get_best_step =
        |directory: &str| Snapshot::load(&scratch.path(directory).join("best.safetensors")).unwrap().details.step;
    let later_step = get_best_step("run/snapshots");
    fs::remove_dir_all(scratch.path("run/checkpoint")).unwrap();
    copy_directory(&scratch, "backup", "run/checkpoint");
    scratch.run(&format!("{train} --set steps=4096"));
    assert!(get_best_step("run/snapshots") <= 4096 && later_step > 4096);
    assert_eq!(get_best_step("run/snapshots/abandoned-1"), later_step);
}

#[test]
fn a_pull_keeps_the_mode_of_the_file_that_it_replaces() {
    let scratch = Scratch::new();
    let mut run = scratch.start(&format!("train {SHORT} --out run --listen 0 --stay"));
    fs::write(scratch.path("private"), "").unwrap();
    fs::set_permissions(scratch.path("private"), Permissions::from_mode(0o600)).unwrap();
    scratch.run(&format!("pull {} -o private", run.address("the learner")));
    let metadata = scratch.path("private").metadata().unwrap();
    assert!(metadata.len() > 0 && metadata.permissions().mode() & 0o777 == 0o600);
}
