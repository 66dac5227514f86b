// Sortilege's GPU kernels, for hiprtc and nvrtc. They include no header: the host puts BLOCK, the
// exponential's constants, the names of elements and of work, and `struct Task` before this text.
//
// All arithmetic is that of the CPU's definition, in its order, and is fused only where that
// is. Threads meet only at __syncthreads, so the width of a wavefront does not matter.

constexpr u64 GROUP = 16;

__device__ inline double from_bits(u64 bits) { return __longlong_as_double((long long)bits); }
__device__ inline double infinity() { return from_bits(0x7FFull << 52); }
__device__ inline u64 least(u64 a, u64 b) { return a < b ? a : b; }

__device__ inline double from_half(unsigned bits) {
    u64 exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent == 31 ? from_bits(0x7FFull << 52 | fraction << 42)
                : exponent == 0  ? (double)fraction * (1.0 / 16777216.0)
                                 : from_bits((exponent + 1008) << 52 | fraction << 42);
    return bits >> 15 ? -size : size;
}

__device__ inline double value_at(const Task& task, u64 at) {
    switch (task.element) {
        case FLOAT32: return ((const float*)task.values)[at];
        case FLOAT64: return ((const double*)task.values)[at];
        case FLOAT16: return from_half(((const unsigned short*)task.values)[at]);
        default: return __uint_as_float((unsigned)((const unsigned short*)task.values)[at] << 16);
    }
}

__device__ inline u64 start_of(const u64* starts, u64 width, u64 row) {
    return starts ? starts[row] - starts[0] : row * width;
}

// As `exp` in operators/src/kernels/exp.rs.
template <int TERMS>
__device__ inline double exponential(double x, const double (&series)[TERMS]) {
    const double rounder = 6755399441055744.0 + 1023.0;
    double biased = x * 1.4426950408889634 + rounder, whole = biased - rounder;
    double r = (x - whole * LN_2[0]) - whole * LN_2[1], square = r * r;
    double halves[2] = {series[0], series[1]};
#pragma unroll
    for (int term = 2; term < TERMS; term++) halves[term % 2] = halves[term % 2] * square + series[term];
    double q = halves[TERMS % 2] * r + halves[1 - TERMS % 2];
    double result = ((q * square + r) + 1.0) * from_bits((u64)__double_as_longlong(biased) << 52);
    return x >= EXP_LOWEST[0] ? result : 0.0;
}

// A row, and one thread's place in the team that works on it. Past the last row it has no values.
struct Row {
    u64 number, member, start, length;

    __device__ Row(const Task& task, u64 row, u64 place) : number(row), member(place), start(0), length(0) {
        if (row < task.rows) {
            start = start_of(task.starts, task.width, row);
            length = start_of(task.starts, task.width, row + 1) - start;
        }
    }

    __device__ u64 groups() const { return (length + GROUP - 1) / GROUP; }
    // Each row gets one spare place, for a last group that is not full.
    __device__ u64 first_group() const { return start / GROUP + number; }
};

__device__ inline Row row_of_team(const Task& task) {
    return Row(task, (u64)blockIdx.x * (BLOCK / task.team) + threadIdx.x / task.team, threadIdx.x % task.team);
}

// Gives the whole team the row's largest value and where that first comes. NaN counts as infinite.
__device__ inline double largest(const Task& task, const Row& row, double* values, u64* places, u64& first) {
    double max = -infinity();
    first = 0;
    for (u64 at = row.member; at < row.length; at += task.team) {
        double value = value_at(task, row.start + at);
        value = value == value ? value : infinity();
        if (value > max) max = value, first = at;
    }
    unsigned own = threadIdx.x;
    values[own] = max, places[own] = first;
    __syncthreads();
    for (u64 half = task.team / 2; half > 0; half /= 2) {
        if (row.member < half) {
            double other = values[own + half];
            if (other > values[own] || (other == values[own] && places[own + half] < places[own]))
                values[own] = other, places[own] = places[own + half];
        }
        __syncthreads();
    }
    max = values[own - row.member], first = places[own - row.member];
    __syncthreads();
    return max;
}

// The total that probabilities are shares of: as `sum` in categorical/cdf.rs, in sixteen lanes.
__device__ inline void total_in_lanes(const Task& task, const Row& row, double* lanes) {
    const double* weights = task.weights + row.start;
    u64 whole = row.length / GROUP * GROUP;
    double of_lanes = 0.0, rest = 0.0;
    for (u64 first = 0; first < GROUP; first += task.team) {
        double sum = 0.0;
        if (first + row.member < GROUP)
            for (u64 at = first + row.member; at < whole; at += GROUP) sum += weights[at];
        lanes[threadIdx.x] = sum;
        __syncthreads();
        if (row.member == 0)
            for (u64 lane = 0; lane < least(task.team, GROUP); lane++) of_lanes += lanes[threadIdx.x + lane];
        __syncthreads();
    }
    if (row.member == 0 && row.length > 0) {
        for (u64 at = whole; at < row.length; at++) rest += weights[at];
        task.totals[row.number] = rest + of_lanes;
    }
}

// The float32 pass, as in operators/src/kernels/exp2.rs and categorical/blocks.rs.
struct SinglePass {
    float high, low;

    __device__ SinglePass(double temperature) {
        double factor = 1.4426950408889634 / temperature;
        high = (float)factor, low = (float)(factor - (double)high);
    }

    __device__ float base(float logit) const {
        return rintf(fminf(fmaxf(logit * high, -MOST_BASE[0]), MOST_BASE[0]));
    }

    __device__ float add_weight(float sum, float logit, float base) const {
        // The quotient of two floats is rounded the same from a double, whatever a compiler's default is.
        float lowest = (float)((double)(base - EXP2_OFFSET[0] - 127.0f) / (double)high);
        float rounder = 12583039.0f + EXP2_OFFSET[0] - base, x = fmaxf(logit, lowest);
        float rounded = fmaf(x, high, rounder), r = fmaf(x, low, fmaf(x, high, rounder - rounded));
        float fraction = EXP2_SERIES[0];
#pragma unroll
        for (int term = 1; term < 6; term++) fraction = fmaf(fraction, r, EXP2_SERIES[term]);
        return fmaf(fraction, __uint_as_float(__float_as_uint(rounded) << 23), sum);
    }

    // How many blocks a row has, or 0 if the pass is not for it.
    __device__ u64 blocks(const Task& task, const Row& row, float row_base, double temperature) const {
        bool applies = row.length > SHORT_ROW && task.element != FLOAT64 && temperature >= 1e-6 && temperature <= 1e6
                    && fmaxf(row_base, -row_base) < MOST_BASE[0] - BASE_MARGIN[0];
        return applies ? (row.length + SHORT_ROW - 1) / SHORT_ROW : 0;
    }

    __device__ float block_base(const Task& task, u64 start, u64 length) const {
        float max = (float)-infinity();
        for (u64 at = 0; at < length; at++) max = fmaxf(max, (float)value_at(task, start + at));
        return base(max);
    }

    // What brings a block's weights to the row's base.
    __device__ static double scale(float own_base, float row_base) {
        long long doublings = (long long)(own_base - row_base);
        return doublings < -300 ? 0.0 : from_bits((u64)(doublings + 1023) << 52);
    }

    // Writes the running sum of a block's weights at its own base, and returns its last entry.
    __device__ float accumulate(const Task& task, u64 start, u64 length, float own_base) const {
        float before = 0.0f;
        for (u64 first = 0; first < length; first += GROUP) {
            float sum = 0.0f;
            for (u64 at = start + first; at < start + least(length, first + GROUP); at++) {
                sum += add_weight(0.0f, (float)value_at(task, at), own_base);
                ((float*)task.floats)[at] = before + sum;
            }
            before += sum;
        }
        return before;
    }

    // A block's mass at the row's base.
    __device__ double mass(const Task& task, u64 start, u64 length, float row_base) const {
        float own_base = block_base(task, start, length), lanes[32] = {};
        for (u64 first = 0; first < length; first += 32) {
#pragma unroll
            for (int lane = 0; lane < 32; lane++)
                if (first + lane < length)
                    lanes[lane] = add_weight(lanes[lane], (float)value_at(task, start + first + lane), own_base);
        }
#pragma unroll
        for (int half = 16; half > 0; half /= 2)
#pragma unroll
            for (int lane = 0; lane < half; lane++) lanes[lane] += lanes[lane + half];
        return (double)lanes[0] * scale(own_base, row_base);
    }
};

// Replaces the total of a long row that is not of float64 by that of the float32 pass, where it has one.
__device__ inline void total_in_float32(const Task& task, const Row& row, double max, double temperature) {
    SinglePass pass(temperature);
    float base = pass.base((float)max);
    u64 blocks = pass.blocks(task, row, base, temperature);
    double* masses = task.sums + row.first_group();
    for (u64 block = row.member; block < blocks; block += task.team)
        masses[block] = pass.mass(task, row.start + block * SHORT_ROW, least(SHORT_ROW, row.length - block * SHORT_ROW), base);
    __syncthreads();
    if (row.member == 0 && blocks > 0) {
        double total = 0.0;
        for (u64 block = 0; block < blocks; block++) total += masses[block];
        task.totals[row.number] = total / (double)pass.add_weight(0.0f, (float)max, base);
    }
}

// Each group ends where the one before it does, plus its own sum. No order but this gives the bits.
// Loads go in runs, so that they overlap. `__restrict__` would do that too, but lets CUDA read
// through a cache that does not see what other threads have just written.
__device__ inline void chain(const double* sums, double* ends, u64 groups) {
    constexpr int RUN = 16;
    double end = 0.0, run[RUN];
    for (u64 first = 0; first < groups; first += RUN) {
#pragma unroll
        for (int at = 0; at < RUN; at++) run[at] = first + at < groups ? sums[first + at] : 0.0;
#pragma unroll
        for (int at = 0; at < RUN; at++)
            if (first + at < groups) ends[first + at] = end = end + run[at];
    }
}

__device__ inline void write_cdf(const Task& task, const Row& row) {
    const double* ends = task.ends + row.first_group();
    for (u64 group = row.member; group < row.groups(); group += task.team) {
        double total = ends[row.groups() - 1], base = group ? ends[group - 1] : 0.0, sum = 0.0;
        double factor = task.normalize ? 1.0 / total : 1.0, last = task.normalize ? 1.0 : total;
        for (u64 at = row.start + group * GROUP; at < row.start + least(row.length, (group + 1) * GROUP); at++) {
            sum += task.weights[at];
            double entry = base + sum < total ? (base + sum) * factor : last;
            if (task.single) ((float*)task.floats)[at] = (float)entry;
            else ((double*)task.floats)[at] = entry;
        }
    }
}

// Replaces the float32 CDF of a long row by that of the float32 pass, as in categorical/long_softmax.rs.
__device__ inline void cdf_in_float32(const Task& task, const Row& row, double max, double temperature) {
    SinglePass pass(temperature);
    float base = pass.base((float)max);
    u64 blocks = pass.blocks(task, row, base, temperature);
    double *masses = task.sums + row.first_group(), *ends = task.ends + row.first_group();
    __syncthreads();
    for (u64 block = row.member; block < blocks; block += task.team) {
        u64 start = row.start + block * SHORT_ROW, length = least(SHORT_ROW, row.length - block * SHORT_ROW);
        float own_base = pass.block_base(task, start, length);
        masses[block] = (double)pass.accumulate(task, start, length, own_base) * SinglePass::scale(own_base, base);
    }
    __syncthreads();
    if (row.member == 0) chain(masses, ends, blocks);
    __syncthreads();
    for (u64 block = row.member; block < blocks; block += task.team) {
        u64 start = row.start + block * SHORT_ROW, length = least(SHORT_ROW, row.length - block * SHORT_ROW);
        double scale = SinglePass::scale(pass.block_base(task, start, length), base), before = block ? ends[block - 1] : 0.0;
        double factor = 1.0 / (task.normalize ? ends[blocks - 1] : (double)pass.add_weight(0.0f, (float)max, base));
        float* entries = (float*)task.floats + start;
        for (u64 at = 0; at < length; at++) entries[at] = (float)((before + (double)entries[at] * scale) * factor);
    }
}

// From logits to weights and the CDF's entry at the end of each group; for CDF, to all its entries.
extern "C" __global__ void __launch_bounds__(BLOCK) weigh(Task task) {
    __shared__ double shared_values[BLOCK];
    __shared__ u64 shared_places[BLOCK];
    Row row = row_of_team(task);
    u64 first;
    double max = largest(task, row, shared_values, shared_places, first);
    bool good = max > -infinity() && max < infinity();
    if (row.member == 0 && row.number < task.rows) task.bad[row.number] = !good;
    if (!good) {
        if (task.work == CDF)
            for (u64 at = row.start + row.member; at < row.start + row.length; at += task.team) {
                if (task.single) ((float*)task.floats)[at] = 0.0f;
                else ((double*)task.floats)[at] = 0.0;
            }
        row.length = 0;
    }

    double temperature = task.temperatures && good ? task.temperatures[row.number] : from_bits(task.temperature);
    double inverse = 1.0 / temperature;
    inverse = inverse < infinity() ? inverse : 1.7976931348623157e308;
    double* weights = task.weights + row.start;
    for (u64 at = row.member; at < row.length; at += task.team) {
        double x = (value_at(task, row.start + at) - max) * inverse;
        weights[at] = temperature == 0.0 ? (at == first ? 1.0 : 0.0)
                    : task.single        ? exponential(x, EXP_SINGLE)
                                         : exponential(x, EXP_DOUBLE);
    }
    __syncthreads();
    for (u64 group = row.member; group < row.groups(); group += task.team) {
        double sum = 0.0;
        for (u64 at = group * GROUP; at < least(row.length, (group + 1) * GROUP); at++) sum += weights[at];
        task.sums[row.first_group() + group] = sum;
    }
    __syncthreads();
    if (row.member == 0) chain(task.sums + row.first_group(), task.ends + row.first_group(), row.groups());
    __syncthreads();
    if (task.work == CDF) {
        write_cdf(task, row);
        if (task.single) cdf_in_float32(task, row, max, temperature);
    } else if (task.floats) total_in_lanes(task, row, shared_values), total_in_float32(task, row, max, temperature);
}

// Finds the rows that are no CDF.
extern "C" __global__ void __launch_bounds__(BLOCK) check(Task task) {
    __shared__ double shared_faults[BLOCK];
    Row row = row_of_team(task);
    double last = row.length ? value_at(task, row.start + row.length - 1) : 0.0;
    bool good = last > 0.0 && last < infinity();
    for (u64 at = row.member; at < row.length; at += task.team)
        good &= (at ? value_at(task, row.start + at - 1) : 0.0) <= value_at(task, row.start + at);
    shared_faults[threadIdx.x] = good ? 0.0 : 1.0;
    __syncthreads();
    if (row.member == 0 && row.number < task.rows) {
        for (u64 other = 1; other < task.team; other++) good &= shared_faults[threadIdx.x + other] == 0.0;
        task.bad[row.number] = !good;
    }
}

// One 16-bit digit of a block of Philox4x32-10.
__device__ inline u64 digit(u64 key, u64 low, u64 high, u64 index) {
    unsigned a = low, b = low >> 32, c = high, d = high >> 32, key_low = key, key_high = key >> 32;
#pragma unroll
    for (int round = 0; round < 10; round++) {
        u64 first = (u64)a * 0xD2511F53u, second = (u64)c * 0xCD9E8D57u;
        a = (unsigned)(second >> 32) ^ b ^ key_low, b = second;
        c = (unsigned)(first >> 32) ^ d ^ key_high, d = first;
        key_low += 0x9E3779B9u, key_high += 0xBB67AE85u;
    }
    return (index < 2 ? a : index < 4 ? b : index < 6 ? c : d) >> (16 * (index % 2)) & 0xFFFF;
}

// As "Uniform numbers" in docs/reproducibility.md.
__device__ inline double uniform(u64 key, u64 id, u64 draw) {
    u64 bits = 0;
    for (u64 place = 0; place < 4; place++)
        bits = bits << 16 | (draw == 0 ? digit(key, id / 8, place << 32, id % 8)
                                       : digit(key, id, place << 32 | (1 + draw / 8), draw % 8));
    return (double)(bits >> 11) * (1.0 / 9007199254740992.0);
}

// The first of `count` entries, which never decrease, that is above `bound`.
template <typename Value, typename Entry>
__device__ inline u64 first_above(u64 count, Value bound, Entry entry) {
    u64 low = 0, high = count;
    while (low < high) {
        u64 middle = (low + high) / 2;
        if (entry(middle) <= bound) low = middle + 1;
        else high = middle;
    }
    return low;
}

__device__ inline double target(double u, double last) {
    double highest = from_bits((u64)__double_as_longlong(last) - 1);
    return u * last < highest ? u * last : highest;
}

// One thread for each draw.
extern "C" __global__ void __launch_bounds__(BLOCK) draw(Task task) {
    u64 slot = (u64)blockIdx.x * BLOCK + threadIdx.x;
    if (slot >= task.slots) return;
    auto first_slot = [&](u64 row) { return start_of(task.slot_starts, task.slot_width, row); };
    u64 number = task.slot_starts ? first_above(task.rows, slot, first_slot) - 1 : slot / task.slot_width;
    Row row(task, task.work == SHARED_CDF ? 0 : number, 0);
    u64 id = task.ids ? task.ids[number] : task.first_id + number, chosen = 0;
    double u = task.uniforms ? task.uniforms[slot] : uniform(task.key, id, slot - first_slot(number));
    bool good = task.work == SHARED_CDF || !task.bad[number];
    if (good && task.work == SAMPLE) {
        const double *ends = task.ends + row.first_group(), *weights = task.weights + row.start;
        double bound = target(u, ends[row.groups() - 1]);
        u64 group = first_above(row.groups(), bound, [&](u64 at) { return ends[at]; });
        double base = group ? ends[group - 1] : 0.0;
        chosen = group * GROUP;
        for (double sum = weights[chosen]; base + sum <= bound; sum += weights[chosen]) chosen++;
    } else if (good) {
        auto entry = [&](u64 at) { return value_at(task, row.start + at); };
        chosen = first_above(row.length, target(u, entry(row.length - 1)), entry);
    }
    task.classes[slot] = (int)chosen;
    if (task.floats)
        ((double*)task.floats)[slot] = good ? task.weights[row.start + chosen] / task.totals[number] : 1.0;
}
