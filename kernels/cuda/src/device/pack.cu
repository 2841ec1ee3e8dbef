// Rounds every layer's weights to bf16, in the order in which Filter in conv.cuh loads them.
// Constants: LAYERS, and SLOT, the chunks set aside for each filter. The filters of the forward pass come first. Any
// after them serve the input's gradient, which is a convolution with the weights mirrored and transposed.
#include "tile.cuh"

struct Arguments {
    Words<4>* packed;
    struct {
        const float* weights;
        u64 outputs, inputs;
    } layers[LAYERS];
};

KERNEL(pack, Chunk) {
    const u32 index = blockIdx.x * THREADS + threadIdx.x, filter = index / SLOT;
    const auto layer = arguments.layers[filter % LAYERS];
    const bool backward = filter >= LAYERS, raw = layer.inputs == 3;
    const u32 inputs = layer.inputs, outputs = layer.outputs;
    const u32 taps = raw ? 1 : 3, depth = raw ? 1 : (backward ? outputs : inputs) / 16;
    const u32 fragment = index % SLOT / 32;
    const u32 x = fragment / depth % taps, y = fragment / depth / taps % 3, group = fragment / depth / taps / 3;
    if (group >= (backward ? inputs : outputs) / 16) return;

    auto weight = [&](u32 to, u32 from) {
        if (raw) return from < 9 ? layer.weights[(to * 3 + y) * 9 + from] * RAW_SCALE : 0.f;
        const u32 tap = y * 3 + x;
        return layer.weights[backward ? (from * 9 + 8 - tap) * inputs + to : (to * 9 + tap) * inputs + from];
    };
    Words<4> words;
    UNROLL for (int i = 0; i < 4; i++) {
        const u32 to = group * 16 + output_channel(i / 2, quad());
        const u32 from = fragment % depth * 16 + i % 2 * 8 + quad_lane() * 2;
        words[i] = pair(weight(to, from), weight(to, from + 1));
    }
    arguments.packed[index] = words;
}
