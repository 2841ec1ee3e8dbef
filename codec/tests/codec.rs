//! What is packed comes back bit for bit, and what is damaged is refused.

use cil_codec::{Codec, Packed, Part, Rows, pack};
use cil_core::{Actions, End, EnvSpec, Episode, FrameShape, Layout, Ticket, Unroll, column, seed::Generator};
use rand::{RngExt, SeedableRng};

fn layout(height: usize, width: usize, stack: usize, basis_values: usize) -> Layout {
    let env = EnvSpec { frame: FrameShape { height, width }, actions: Actions::Continuous(1) };
    Layout { steps: 2, envs: 2, stack, env, basis_values, packed: false }
}

/// An unroll of noise in which step 1 of environment 0 is truncated.
fn noise(layout: Layout, fresh: bool) -> Unroll {
    let mut random = Generator::seed_from_u64(0);
    let mut bytes = |count| (0..count).map(|_| random.random::<u8>()).collect();
    let mut columns = Unroll::example(Ticket::default(), layout).columns().clone();
    (columns.frames, columns.bases) = (bytes(columns.frames.len()), bytes(columns.bases.len()));
    (columns.last_frames, columns.last_bases) = (bytes(layout.frame_bytes()), bytes(layout.basis_bytes()));
    (columns.ends, columns.episodes) = (vec![0, 0, End::Truncated as u8, 0].into(), column(vec![Episode::default()]));
    columns.fresh = vec![fresh.into()].into();
    Unroll::new(Ticket::default(), 0, layout, columns).unwrap()
}

#[test]
fn each_new_frame_and_basis_is_packed_once_and_comes_back() {
    let shapes = [(1, 1, 1, 0), (1, 2, 1, 9), (5, 7, 2, 7), (96, 96, 3, 5184), (9, 4, 4, 162), (2, 2, 5, 432)];
    for ((height, width, stack, values), fresh) in shapes.into_iter().flat_map(|shape| [(shape, false), (shape, true)])
    {
        let layout = layout(height, width, stack, values);
        let raw = noise(layout, fresh);
        let (raw_columns, packed) = (raw.columns(), pack(&raw));
        packed.layout().check_lengths(&packed.lengths()).expect("noise stays within the limit on its size");
        let images = if fresh { 7 } else { 5 };
        assert_eq!(Rows::new(&layout, fresh).images(&raw_columns.ends), images);
        let packed = Packed { column: &packed.columns().packed, images };
        packed.verify(&layout).unwrap();

        let (mut codec, mut frames, mut bases) = (Codec::new(&layout), Vec::new(), Vec::new());
        for image in 0..images {
            let (mut frame, mut basis) = (vec![0; layout.frame_bytes()], vec![0; values]);
            codec.restore_frame(packed.get(image, Part::Frame).unwrap(), &mut frame).unwrap();
            codec.restore_bases(packed.get(image, Part::Bases).unwrap(), &mut basis).unwrap();
            frames.extend(frame);
            bases.extend(basis.into_iter().flat_map(i16::to_le_bytes));
        }
        assert!([&raw_columns.frames[..], &raw_columns.last_frames].concat().ends_with(&frames));
        assert!([&raw_columns.bases[..], &raw_columns.last_bases].concat().ends_with(&bases));
        assert_eq!(packed.get(images, Part::Frame), None);
    }
}

#[test]
fn flat_and_smooth_frames_shrink() {
    let layout = layout(96, 96, 1, 0);
    let ratio = |value: fn(usize, usize) -> usize| {
        let frame: Vec<_> = (0..layout.frame_bytes()).map(|at| value(at / 288, at % 288) as u8).collect();
        let mut compressed = Vec::new();
        Codec::new(&layout).compress_frame(&frame, &mut compressed);
        frame.len() / compressed.len()
    };
    assert!(ratio(|_, column| 90 * (column % 3)) >= 60);
    assert!(ratio(|row, column| row + column / 3) >= 3);
}

#[test]
fn any_changed_or_missing_byte_is_noticed() {
    let layout = layout(3, 3, 1, 9);
    let good = pack(&noise(layout, true)).columns().packed.to_vec();
    let verify = |column: &[u8]| Packed { column, images: 7 }.verify(&layout);
    for at in 0..good.len() {
        let mut changed = good.clone();
        changed[at] ^= 0x10;
        assert!(verify(&changed).is_err() && verify(&good[..at]).is_err(), "byte {at}");
    }
    let frame = Packed { column: &good, images: 7 }.get(0, Part::Frame).unwrap();
    let mut codec = Codec::new(&layout);
    assert!((0..frame.len()).all(|length| codec.restore_frame(&frame[..length], &mut [0; 27]).is_err()));
    assert!(codec.restore_bases(frame, &mut [0; 9]).unwrap_err().to_string().contains("another shape"));
}
