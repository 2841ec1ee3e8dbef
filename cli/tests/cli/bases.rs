use std::fs::{self, File};

use cil_basis::reference;
use cil_core::{BasisSpec, Fold, FrameShape, Neighborhood};
use npyz::{AutoSerialize, NpyFile, Order, WriteOptions, WriterBuilder};

use crate::process::Scratch;

fn save<T: AutoSerialize>(scratch: &Scratch, name: &str, shape: &[u64], order: Order, values: impl Iterator<Item = T>) {
    let file = std::io::BufWriter::new(File::create(scratch.path(name)).unwrap());
    let mut writer = WriteOptions::new().default_dtype().order(order).shape(shape).writer(file).begin_nd().unwrap();
    writer.extend(values).unwrap();
    writer.finish().unwrap();
}

#[test]
fn a_file_of_several_batches_gives_the_reference_bases_in_either_memory_order() {
    let (scratch, [count, height, width]) = (Scratch::new(), [70, 50, 45]);
    let frame = FrameShape { height, width };
    let spec = BasisSpec {
        basis: cil_core::Basis::Svd,
        frame,
        stack: 3,
        patch: 16,
        neighborhood: Neighborhood::Local(3),
        fold: Fold::Signed,
    };
    // Colors and frames of unequal strength, so that no singular values tie.
    let value = |at: usize| ((at * at % 1009 * (at % 997) % 256) / (1 + at % 3) / (1 + at / frame.bytes() % 2)) as u8;
    let (total, shape) = (count * frame.bytes(), [count, height, width, 3].map(|side| side as u64));
    save(&scratch, "c.npy", &shape, Order::C, (0..total).map(value));
    let transposed =
        |at| ((at % count * height + at / count % height) * width + at / count / height % width) * 3 + at / (total / 3);
    save(&scratch, "fortran.npy", &shape, Order::Fortran, (0..total).map(transposed).map(value));

    let [from_c, from_fortran] = ["c", "fortran"].map(|name| {
        scratch.run(&format!("bases {name}.npy -o out.npy --patch 16 --neighborhood 3 --stack 3 --signed"));
        let file = NpyFile::new(File::open(scratch.path("out.npy")).unwrap()).unwrap();
        assert_eq!(file.shape(), [68, 4, 3, 6, 6]);
        file.into_vec::<f32>().unwrap()
    });
    assert!(from_c == from_fortran);
    for (first, got) in from_c.chunks(spec.values()).enumerate() {
        let stack: Vec<f64> = (first * frame.bytes()..(first + 3) * frame.bytes()).map(|at| value(at).into()).collect();
        assert!(
            got.iter()
                .zip(reference::bases(&spec, &stack))
                .all(|(&got, wanted)| (f64::from(got) - wanted).abs() < 1e-4)
        );
    }
}

#[test]
fn unfit_input_is_refused_and_the_output_is_left_alone() {
    let scratch = Scratch::new();
    save(&scratch, "good.npy", &[2, 4, 4, 3], Order::C, 0..96u8);
    save(&scratch, "wide.npy", &[2, 4, 4, 3], Order::C, 0..96i32);
    save(&scratch, "planar.npy", &[2, 3, 4, 4], Order::C, 0..96u8);
    fs::write(scratch.path("short.npy"), fs::read(scratch.path("good.npy")).unwrap().split_last().unwrap().1).unwrap();
    fs::write(scratch.path("out.npy"), "precious").unwrap();
    for (arguments, code, cause) in [
        ("wide.npy", 1, "not uint8 [T, H, W, 3]"),
        ("planar.npy", 1, "[2, 3, 4, 4]"),
        ("short.npy", 1, "95 bytes of frames where its shape needs 96"),
        ("good.npy --stack 3", 2, "there are 2"),
        ("good.npy --patch 0", 2, "patch"),
        ("out.npy", 2, "overwrite"),
    ] {
        scratch.start(&format!("bases {arguments} -o out.npy")).fails(code, cause);
    }
    assert_eq!(fs::read(scratch.path("out.npy")).unwrap(), b"precious");
}
