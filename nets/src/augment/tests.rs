use super::*;

const SIDE: i64 = 14;

fn augmenter(settings: &[&str]) -> Augmenter {
    let settings: Vec<_> =
        ["cil.channels=[0,0,0]", "env.stack=2"].iter().chain(settings).map(|s| s.to_string()).collect();
    Augmenter::new(&Config::load("lava-river", &settings).unwrap(), Device::Cpu, Math::Float).unwrap()
}

/// With grays, ties between channels and pure colors among the pixels.
fn batch(count: i64) -> (Tensor, Noise) {
    let at = Tensor::arange(count * 2 * SIDE * SIDE * 3, (Kind::Int64, Device::Cpu));
    let frames = ((&at * &at).remainder(1009).remainder(6) * 51).to_kind(Kind::Uint8).view([count, 2, SIDE, SIDE, 3]);
    (frames, Noise::new(&Tensor::arange(count, (Kind::Int64, Device::Cpu))))
}

#[test]
fn each_patch_gets_libtorchs_convolution_with_its_own_kernel() {
    let (frames, noise) = batch(3);
    for (patch, across) in [(SIDE, 1), (5, 3)] {
        let [found, _] =
            augmenter(&["augment.color=conv", &format!("augment.patch={patch}")]).recolor(&frames, &noise).unwrap();
        for (index, kernel) in (0..).zip(kernels(&noise, across * across).unbind(0)) {
            let (sample, top, left) =
                (index / across / across, index / across % across * patch, index % across * patch);
            let images = to_unit(&frames.get(sample), Kind::Float).permute([0, 3, 1, 2]);
            let wanted = images.conv2d(&kernel, None::<Tensor>, 1, 1, 1, 1).permute([0, 2, 3, 1]);
            let cut = |all: Tensor| all.slice(1, top, top + patch, 1).slice(2, left, left + patch, 1);
            assert!(cut(found.get(sample)).allclose(&cut(wanted), 1e-5, 1e-5, false));
        }
    }
    let deviation = kernels(&noise, 200).std(true).double_value(&[]);
    assert!((deviation / (2.0f64 / 54.0).sqrt() - 1.0).abs() < 0.02);
}

/// The textbook's case by case.
fn through_hsv([red, green, blue]: [f32; 3], [saturation, value, turn]: [f32; 3]) -> [f32; 3] {
    let (most, least) = (red.max(green).max(blue), red.min(green).min(blue));
    let sixths = match most {
        _ if most == least => 0.0,
        _ if most == red => (green - blue) / (most - least),
        _ if most == green => 2.0 + (blue - red) / (most - least),
        _ => 4.0 + (red - green) / (most - least),
    };
    let sixths = (sixths + 6.0 * turn).rem_euclid(6.0);
    let (s, v) = (((most - least) / most.max(1e-9) * saturation).min(1.0), (most * value).min(1.0));
    let [p, q, t] = [1.0, sixths.fract(), 1.0 - sixths.fract()].map(|share| v * (1.0 - s * share));
    [[v, t, p], [q, v, p], [p, v, t], [p, q, v], [t, p, v], [v, p, q]][sixths as usize % 6]
}

#[test]
fn jitter_follows_its_definition() {
    let ((frames, noise), augmenter) = (batch(20), augmenter(&["augment.color=jitter"]));
    let [found, _] = augmenter.recolor(&frames, &noise).unwrap();
    for sample in 0..20 {
        let spread: Vec<f32> = to_vec(&(noise.uniform(Purpose::Jitter, 4).get(sample) * 2.0 - 1.0));
        let [contrast, saturation, value] = [0, 1, 2].map(|at| 1.0 + 0.4 * spread[at]);
        let pixels = to_unit(&frames.get(sample), Kind::Float).view([-1, 3]);
        let means: Vec<f32> = to_vec(&pixels.mean_dim(0, false, None));
        for (pixel, found) in to_vec::<f32>(&pixels).chunks(3).zip(to_vec::<f32>(&found.get(sample)).chunks(3)) {
            let stretched = [0, 1, 2].map(|at| (means[at] + contrast * (pixel[at] - means[at])).clamp(0.0, 1.0));
            let wanted = through_hsv(stretched, [saturation, value, 0.354 * spread[3]]);
            assert!(
                found.iter().zip(wanted).all(|(a, b)| (a - b).abs() < 1e-4),
                "{pixel:?}: {found:?}, not {wanted:?}"
            );
        }
    }
}

#[test]
fn a_patch_at_the_edge_takes_its_mean_from_the_image_alone() {
    let (frames, noise) = batch(5);
    let augmenter = augmenter(&["augment.color=jitter", "augment.patch=4"]);
    let [found, _] = augmenter.recolor(&frames.full_like(100), &noise).unwrap();
    // On a gray frame only the factor on the value shows.
    let factors = (noise.uniform(Purpose::Jitter, 64).view([5, 16, 4]).select(2, 2) * 2.0 - 1.0) * 0.4 + 1.0;
    let corners = found.select(1, 0).slice(1, 0, None, 4).slice(2, 0, None, 4).select(3, 0).reshape([5, 16]);
    assert!(corners.allclose(&(factors * (100.0 / 255.0)), 1e-5, 1e-5, false));
}

#[test]
fn samples_get_each_recoloring_or_none_in_the_stated_shares() {
    let (frames, noise) = batch(2000);
    let recolored = |settings: &[&str]| augmenter(settings).recolor(&frames, &noise).unwrap()[0].flatten(1, -1);
    let mixed = recolored(&["augment.color=['conv','jitter']", "augment.clean=0.2"]);
    let clean = to_unit(&frames, Kind::Float).flatten(1, -1);
    for (pure, share) in
        [(recolored(&["augment.color=conv"]), 0.4), (recolored(&["augment.color=jitter"]), 0.4), (clean, 0.2)]
    {
        let same = mixed.eq_tensor(&pure).all_dim(1, false).mean(Kind::Float).double_value(&[]);
        assert!((same - share).abs() < 0.04, "{same}");
    }
    let shifts = augmenter(&["augment.crop=2"]).shifts(&noise).unwrap();
    assert!(to_vec::<i64>(&(shifts + 2).view(-1).bincount(None::<Tensor>, 5)).iter().all(|n| (700..900).contains(n)));
}

#[test]
fn behind_cil_recolored_frames_come_with_their_own_bases() {
    let (frames, noise) = batch(4);
    let augmenter = augmenter(&["cil.channels=[1,0,0]", "augment.color=conv"]);
    let ([recolored, bases], spec) = (augmenter.recolor(&frames, &noise).unwrap(), augmenter.cil.unwrap());
    assert!(recolored.kind() == Kind::Uint8 && !recolored.equal(&frames) && recolored.min().int64_value(&[]) == 0);
    let wanted = cil_basis::reference::bases(&spec, &to_vec(&recolored.get(3).to_kind(Kind::Double)));
    let found = to_vec::<i16>(&bases).into_iter().skip(3 * spec.values()).map(cil_core::basis_entry);
    assert!(found.zip(wanted).all(|(found, wanted)| (f64::from(found) - wanted).abs() < 1e-3));
}
