// The robust layer. A block takes one observation, and reads it from the cache once for each reduction.
// The host passes each float constant as its bit pattern.
#include "tile.cuh"

struct Arguments {
    // [B, STACK, HEIGHT, WIDTH, 3]
    const u8* frames;
    // bf16 [B, HEIGHT, WIDTH, CHANNELS], as pairs.
    u32* features;
};

#define CONSTANT(name) __uint_as_float(name)

constexpr int WARPS = THREADS / 32, PIXELS = HEIGHT * WIDTH, PAIRS = STACK + 3;

struct Shared {
    float sums[WARPS][4];
};

struct Color {
    float luminance, first, second;
};

// Replaces each thread's partial sums by the block's totals over `count`, in a fixed order.
template <int N> INLINE void average(float (&values)[N], float count) {
    Shared& shared = *reinterpret_cast<Shared*>(shared_memory);
    UNROLL for (int i = 0; i < N; i++) {
        UNROLL for (int offset = 16; offset > 0; offset /= 2) values[i] += __shfl_xor_sync(~0u, values[i], offset);
        if (lane() == 0) shared.sums[warp()][i] = values[i];
    }
    barrier();
    UNROLL for (int i = 0; i < N; i++) {
        values[i] = 0;
        for (int other = 0; other < WARPS; other++) values[i] += shared.sums[other][i];
        values[i] /= count;
    }
    barrier();
}

INLINE Color load_color(const u8* frames, u32 index) {
    const float red = frames[3 * index], green = frames[3 * index + 1], blue = frames[3 * index + 2];
    return {(red + green + blue) * (CONSTANT(LUMINANCE_AXIS) / 255), (2 * red - green - blue) * (CONSTANT(FIRST_AXIS) / 255),
            (green - blue) * (CONSTANT(SECOND_AXIS) / 255)};
}

INLINE float compute_squared_laplacian(const u8* frames, u32 index) {
    const u32 y = index % PIXELS / WIDTH, x = index % WIDTH;
    const u32 up = index - (y > 0) * WIDTH, down = index + (y + 1 < HEIGHT) * WIDTH;
    const u32 left = index - (x > 0), right = index + (x + 1 < WIDTH);
    int sum = 0;
    UNROLL for (int color = 0; color < 3; color++) {
        const u8* plane = frames + color;
        const int laplacian = 4 * plane[3 * index] - plane[3 * up] - plane[3 * down] - plane[3 * left] - plane[3 * right];
        sum += laplacian * laplacian;
    }
    return sum * (1.f / (16 * 255 * 255));
}

KERNEL(robust, Shared) {
    const u8* frames = arguments.frames + u64(blockIdx.x) * (STACK * PIXELS * 3);
    u32* features = arguments.features + u64(blockIdx.x) * (PIXELS * PAIRS);

    float means[4] = {};
    block_for<STACK * PIXELS>([&](u32 index) {
        const Color color = load_color(frames, index);
        means[0] += color.luminance, means[1] += color.first, means[2] += color.second;
        means[3] += compute_squared_laplacian(frames, index);
    });
    average(means, STACK * PIXELS);
    const auto load_centered = [&](u32 index) {
        const Color color = load_color(frames, index);
        return Color{color.luminance - means[0], color.first - means[1], color.second - means[2]};
    };

    float moments[4] = {};
    block_for<STACK * PIXELS>([&](u32 index) {
        const Color color = load_centered(index);
        moments[0] += color.luminance * color.luminance;
        moments[1] += color.luminance * color.first, moments[2] += color.luminance * color.second;
        moments[3] += color.first * color.first + color.second * color.second;
    });
    average(moments, STACK * PIXELS);
    const float total = moments[0] + moments[3];
    const float floored = moments[0] + CONSTANT(LUMINANCE_FLOOR) * total + CONSTANT(ABSOLUTE_FLOOR);
    const float first_slope = moments[1] / floored, second_slope = moments[2] / floored;
    const float residual = moments[3] - (first_slope * first_slope + second_slope * second_slope) * (2 * floored - moments[0]);
    const float luminance_scale = rsqrtf(floored);
    const float chroma_scale = rsqrtf(residual + CONSTANT(CHROMA_FLOOR) * total + CONSTANT(ABSOLUTE_FLOOR));
    const float edge_energy = means[3] + CONSTANT(EDGE_FLOOR) * total + CONSTANT(ABSOLUTE_FLOOR);
    const auto load_standardized = [&](u32 index) {
        const Color color = load_centered(index);
        return Color{color.luminance * luminance_scale, (color.first - first_slope * color.luminance) * chroma_scale,
                     (color.second - second_slope * color.luminance) * chroma_scale};
    };

    constexpr u32 NEWEST = (STACK - 1) * PIXELS;
    float along[2] = {};
    block_for<PIXELS>([&](u32 pixel) {
        const Color color = load_standardized(NEWEST + pixel);
        const float squared = color.first * color.first + color.second * color.second;
        const float weight = sqrtf(squared / (1 + squared / CONSTANT(WEIGHT_LIMIT_SQUARED)));
        along[0] += color.first * weight, along[1] += color.second * weight;
    });
    average(along, PIXELS);
    const float inverse_length = rsqrtf(along[0] * along[0] + along[1] * along[1] + CONSTANT(ORIENTATION_FLOOR));
    along[0] *= inverse_length, along[1] *= inverse_length;

    float squares[2] = {};
    block_for<PIXELS>([&](u32 pixel) {
        const Color color = load_standardized(NEWEST + pixel);
        const float across = color.second * along[0] - color.first * along[1];
        squares[0] += across * fabsf(across), squares[1] += across * across;
    });
    average(squares, PIXELS);
    const float skewness = squares[0] / (squares[1] + CONSTANT(SKEWNESS_FLOOR));
    const float sign = skewness * rsqrtf(skewness * skewness + CONSTANT(ORIENTATION_FLOOR));

    block_for<PIXELS>([&](u32 pixel) {
        u32* output = features + pixel * PAIRS;
        float first, second;
        UNROLL for (int frame = 0; frame < STACK; frame++) {
            const Color color = load_standardized(frame * PIXELS + pixel);
            const float squared = color.luminance * color.luminance + color.first * color.first + color.second * color.second;
            const float scale = CONSTANT(INVARIANT_GAIN) * rsqrtf(1 + squared / CONSTANT(COLOR_LIMIT_SQUARED));
            const float edge = compute_squared_laplacian(frames, frame * PIXELS + pixel);
            const float strength = sqrtf(edge / (edge_energy + edge / CONSTANT(EDGE_LIMIT_SQUARED)));
            output[frame] = pair(color.luminance * scale, CONSTANT(INVARIANT_GAIN) * strength);
            first = color.first * scale, second = color.second * scale;
        }
        const auto load_raw = [&](u32 color) { return (frames[3 * (NEWEST + pixel) + color] / 255.f - 0.5f) * CONSTANT(RAW_GAIN); };
        output[STACK] = pair(sqrtf(first * first + second * second), first * along[0] + second * along[1]);
        output[STACK + 1] = pair(sign * (second * along[0] - first * along[1]), load_raw(0));
        output[STACK + 2] = pair(load_raw(1), load_raw(2));
    });
}
