// Runs the CUDA kernels as plain C++, one thread after another. They share no memory, so that is all a GPU would do.
#include <cstring>
#include <type_traits>
#include <utility>

#include "processor.h"

static struct { unsigned x; } blockIdx, blockDim, threadIdx;
#define __global__
#include "source.cu"

// NumPy's letter for a parameter's type, in upper case for a pointer to it.
template <class T> constexpr char letter() {
    using Value = std::remove_const_t<std::remove_pointer_t<T>>;
    char plain = (std::is_floating_point_v<Value> ? "fd" : "iq")[sizeof(Value) == 8];
    return std::is_pointer_v<T> ? plain - 'a' + 'A' : plain;
}

template <class... T> const char *signature(void (*)(T...)) {
    static const char letters[] = {letter<T>()..., 0};
    return letters;
}

template <class T> T argument(const char *slot) {
    T value;
    std::memcpy(&value, slot, sizeof value);
    return value;
}

template <class... T, size_t... I> void call(void (*kernel)(T...), const char *slots, std::index_sequence<I...>) {
    kernel(argument<T>(slots + 8 * I)...);
}

template <class... T> void launch(void (*kernel)(T...), unsigned blocks, unsigned block, const char *slots) {
    uint64_t mode = float_mode();
    set_float_mode(mode | FLUSH_SUBNORMALS);  // -ftz=true
    blockDim.x = block;
    for (blockIdx.x = blocks; blockIdx.x--;)
        for (threadIdx.x = block; threadIdx.x--;) call(kernel, slots, std::index_sequence_for<T...>());
    set_float_mode(mode);
}

#define EXPORT(name)                                                       \
    extern "C" const char *signature_##name() { return signature(name); } \
    extern "C" void launch_##name(unsigned blocks, unsigned block, const char *at) { launch(name, blocks, block, at); }
EXPORT(simulate)
EXPORT(gradient)
EXPORT(ranges)
EXPORT(fold)
