use std::collections::{HashMap, VecDeque};

use cil_core::{End, config::EnvConfig};

use crate::player::{Player, config};

const LEGEND: [(char, [u8; 3]); 7] = [
    ('.', [0, 0, 0]),
    ('#', [100, 100, 100]),
    ('G', [0, 255, 0]),
    ('L', [255, 128, 0]),
    ('W', [0, 0, 255]),
    ('A', [255, 0, 0]),
    ('B', [112, 39, 195]),
];
const NORTH: i32 = 0;

/// With one pixel per cell, a frame is the map.
fn mapped(size: usize, crossings: usize) -> EnvConfig {
    EnvConfig { size, crossings, pixels: size, ..config("lava-river") }
}

fn read_map(frame: &[u8]) -> String {
    frame.chunks(3).map(|pixel| LEGEND.iter().find(|entry| entry.1 == pixel).unwrap().0).collect()
}

/// The shortest actions that lead over floor and water to a `target` cell.
fn route(map: &str, target: u8) -> Option<Vec<i32>> {
    let size = map.len().isqrt();
    let mut queue = VecDeque::from([(map.find('A')?, vec![])]);
    let mut unvisited = map.as_bytes().to_vec();
    while let Some((at, actions)) = queue.pop_front() {
        for (action, next) in (0..).zip([at - size, at + 1, at + size, at - 1]) {
            let actions = [&actions[..], &[action]].concat();
            match std::mem::replace(&mut unvisited[next], b'#') {
                cell if cell == target => return Some(actions),
                b'.' | b'W' => queue.push_back((next, actions)),
                _ => (),
            }
        }
    }
    None
}

#[test]
fn the_default_has_42_equally_likely_layouts() {
    let mut counts = HashMap::<String, usize>::new();
    for frame in Player::new(&mapped(9, 1), 8400, 0).observe().chunks(9 * 9 * 3) {
        *counts.entry(read_map(frame)).or_default() += 1;
    }
    assert_eq!(counts.len(), 42);
    assert!(counts.values().all(|count| (140..260).contains(count)), "{counts:?}");
    let example = [
        "#########",
        "#A......#",
        "#.......#",
        "#.......#",
        "#LLLLWLL#",
        "#.......#",
        "#.......#",
        "#......G#",
        "#########",
    ];
    assert!(counts.contains_key(&example.concat()));
}

#[test]
fn every_level_is_solvable_and_pays_by_its_steps() {
    for (size, crossings) in [(5, 1), (5, 2), (9, 1), (9, 3), (9, 6), (11, 5), (21, 18), (63, 30)] {
        let mut player = Player::new(&mapped(size, crossings), 1, 1);
        for _ in 0..20 {
            let map = read_map(&player.observe());
            assert_eq!(map.matches('W').count(), crossings);
            let actions = route(&map, b'G').unwrap();
            let mut steps: Vec<_> = actions.iter().map(|&action| player.step(&[action]).unwrap()).collect();
            let last = steps.pop().unwrap();
            assert!(steps.iter().all(|s| (s.rewards[0], s.ends[0], s.successes[0]) == (0.0, End::Continues, false)));
            assert_eq!((last.ends[0], last.successes[0]), (End::Terminated, true));
            assert!((last.rewards[0] - (1.0 - 0.9 * actions.len() as f32 / (4 * size * size) as f32)).abs() < 1e-6);
            assert_eq!(read_map(&last.frames).find('A'), Some(size + 1));
            assert_eq!(last.frames, player.observe());
        }
    }
}

#[test]
fn a_berry_pays_once_and_stays_picked_in_a_saved_state() {
    let harvest = EnvConfig { name: "lava-harvest".parse().unwrap(), ..mapped(9, 1) };
    for seed in 0..20 {
        let mut player = Player::new(&harvest, 1, seed);
        let map = read_map(&player.observe());
        // Crops are as green as the goal.
        assert_eq!(['B', 'G'].map(|cell| map.matches(cell).count()), [2, 3]);
        let Some(actions) = route(&map, b'B') else { continue };
        let (last, mut other) = (actions[actions.len() - 1], Player::new(&harvest, 1, seed));
        let rewards: Vec<_> = actions.iter().map(|&action| player.step(&[action]).unwrap().rewards[0]).collect();
        assert_eq!(rewards, [vec![0.0; actions.len() - 1], vec![0.1]].concat());
        other.envs.restore(&player.envs.save()).unwrap();
        for player in [&mut player, &mut other] {
            assert_eq!(read_map(&player.step(&[(last + 2) % 4]).unwrap().frames).matches('B').count(), 1);
            assert_eq!(player.step(&[last]).unwrap().rewards[0], 0.0);
        }
    }
}

#[test]
fn lava_ends_the_episode_unpaid() {
    let mut player = Player::new(&mapped(9, 1), 1, 2);
    let actions = route(&read_map(&player.observe()), b'L').unwrap();
    let last = actions.iter().map(|&action| player.step(&[action]).unwrap()).collect::<Vec<_>>().pop().unwrap();
    assert_eq!((last.rewards[0], last.ends[0], last.successes[0]), (0.0, End::Terminated, false));
    assert!(last.last_frames.is_empty());
}

#[test]
fn a_late_goal_on_the_last_step_terminates_and_pays_the_floor() {
    let actions = route(&read_map(&Player::new(&mapped(9, 1), 1, 3).observe()), b'G').unwrap();
    let actions = [vec![NORTH; 400], actions].concat();
    let mut player = Player::new(&EnvConfig { time_limit: actions.len(), ..mapped(9, 1) }, 1, 3);
    let last = actions.iter().map(|&action| player.step(&[action]).unwrap()).collect::<Vec<_>>().pop().unwrap();
    assert_eq!((last.rewards[0], last.ends[0], last.successes[0]), (0.1, End::Terminated, true));
}

#[test]
fn truncation_hands_over_the_true_last_frames_in_order() {
    let play = |time_limit| Player::new(&EnvConfig { time_limit, ..config("lava-river") }, 64, 4).play(1, 0).remove(0);
    let (cut, uncut) = (play(1), play(2));
    let survivors = uncut.frames.chunks(14 * 14 * 3).zip(&uncut.ends).filter(|(_, end)| **end == End::Continues);
    assert!(cut.last_frames.iter().eq(survivors.flat_map(|(frame, _)| frame)));
    assert!(cut.ends.contains(&End::Truncated) && cut.ends.contains(&End::Terminated));
    assert!(!cut.ends.contains(&End::Continues) && uncut.last_frames.is_empty());
}

/// Enlarges the map until both grids fit it, then averages blocks.
fn shrink(map: &[u8], size: usize, pixels: usize) -> Vec<u8> {
    let mut sums = vec![0.0; pixels * pixels * 3];
    for y in 0..size * pixels {
        for x in 0..size * pixels {
            for channel in 0..3 {
                sums[(y / size * pixels + x / size) * 3 + channel] +=
                    f64::from(map[(y / pixels * size + x / pixels) * 3 + channel]);
            }
        }
    }
    sums.iter().map(|sum| (sum / (size * size) as f64).round() as u8).collect()
}

#[test]
fn frames_are_exact_area_averages() {
    for (size, crossings, pixels) in [(9, 1, 14), (9, 4, 5), (5, 2, 32), (11, 3, 22), (63, 30, 6)] {
        let maps = Player::new(&mapped(size, crossings), 1, 5).play(80, 0);
        let steps = Player::new(&EnvConfig { pixels, ..mapped(size, crossings) }, 1, 5).play(80, 0);
        for (map, step) in maps.iter().zip(&steps) {
            assert_eq!(step.frames, shrink(&map.frames, size, pixels), "size {size}, pixels {pixels}");
        }
    }
}
