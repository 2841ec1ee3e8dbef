use crate::process::Scratch;

#[test]
fn sac_is_timed_once_its_replay_has_filled() {
    let sizes = "--set env.pixels=16 --set algo.batch=8 --set replay.samples_per_insert=1 --set replay.warmup=100";
    let found = Scratch::new().json(&format!("bench cpu --only sac --rollouts 4 {sizes}"));
    let [steps, updates] = ["steps_per_second", "updates_per_second"].map(|key| found["sac"][key].as_f64().unwrap());
    assert!((steps / updates - 8.0).abs() < 1e-6, "{found}");
    assert_eq!(found.as_object().unwrap().len(), 1);
}
