use std::collections::HashSet;

use cil_core::{Difficulty, End, PROCGEN_GAMES, config::EnvConfig};
use cil_envs::EnvError;

use crate::player::{Player, config};

const FRAME_BYTES: usize = 64 * 64 * 3;

#[test]
fn setup_is_repeatable_and_knows_its_names() {
    let folder = cil_envs::setup("procgen").unwrap();
    let installed_at = || folder.join("libenv.so").metadata().unwrap().modified().unwrap();
    let before = installed_at();
    assert_eq!(cil_envs::setup("procgen").unwrap(), folder);
    assert_eq!(installed_at(), before);
    cil_envs::check_installed(&config("procgen:maze")).unwrap();
    assert!(matches!(cil_envs::setup("progcen"), Err(EnvError::UnknownSetup(_))));
}

#[test]
fn all_games_step_and_show_their_own_art() {
    let mut first_frames = HashSet::new();
    for game in PROCGEN_GAMES {
        let mut player = Player::new(&config(&format!("procgen:{game}")), 2, 0);
        let first = player.observe();
        assert!(first.chunks(FRAME_BYTES).all(|frame| first_frames.insert(frame.to_vec())), "{game} repeats a frame");
        let steps = player.play(30, 0);
        let colors: HashSet<_> = steps.iter().flat_map(|step| step.frames.chunks(3)).collect();
        assert!(colors.len() > 100, "{game} has only {} colors, so its art is missing", colors.len());
        assert!(steps.iter().any(|step| step.frames != first), "{game} stands still");
        for step in steps {
            assert!(step.rewards.iter().all(|reward| reward.is_finite()) && !step.ends.contains(&End::Truncated));
            assert!(step.successes == [false; 2] && step.last_frames.is_empty());
        }
    }
}

#[test]
fn the_level_options_choose_the_levels() {
    let first_frames = |levels, start_level, difficulty| -> HashSet<Vec<u8>> {
        let config = EnvConfig { levels, start_level, difficulty, ..config("procgen:maze") };
        Player::new(&config, 24, 0).observe().chunks(FRAME_BYTES).map(<[u8]>::to_vec).collect()
    };
    let easy = |levels, start_level| first_frames(levels, start_level, Difficulty::Easy);
    assert_eq!(easy(2, 5).len(), 2);
    assert!(easy(2, 5) == &easy(1, 5) | &easy(1, 6));
    assert_eq!(easy(0, 0).len(), 24);
    assert!(easy(1, 5) != first_frames(1, 5, Difficulty::Hard));
}

#[test]
fn an_episode_ends_in_the_step_that_shows_the_next() {
    let mut player = Player::new(&EnvConfig { levels: 1, ..config("procgen:starpilot") }, 1, 0);
    let first = player.observe();
    let steps = player.play(1000, 0);
    let ended: Vec<_> = steps.iter().filter(|step| step.ends == [End::Terminated]).collect();
    assert!(!ended.is_empty() && ended.iter().all(|step| step.frames == first));
    assert!(steps.iter().any(|step| step.rewards[0] > 0.0));
}
