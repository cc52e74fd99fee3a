// Array access on the CPU, for contiguous arrays and indices that are not negative.
// Warp's own multiplies by a stride and wraps negative indices, which can double a kernel's time.
// These overloads are more specialised than Warp's, so the generated code picks them.

#ifdef MESHDP_CHECK_BOUNDS
#define MESHDP_AT(a, axis, i) ((unsigned)(i) < (unsigned)(a).shape.dims[axis] ? (i) : (__builtin_trap(), 0))
#else
#define MESHDP_AT(a, axis, i) (i)
#endif

namespace wp {

template <class T> inline T* address(const array_t<T>& a, int i) {
    return a.data + MESHDP_AT(a, 0, i);
}
template <class T> inline T* address(const array_t<T>& a, int i, int j) {
    return a.data + (int64)MESHDP_AT(a, 0, i) * a.shape.dims[1] + MESHDP_AT(a, 1, j);
}
template <class T> inline T* address(const array_t<T>& a, int i, int j, int k) {
    int64 row = (int64)MESHDP_AT(a, 0, i) * a.shape.dims[1] + MESHDP_AT(a, 1, j);
    return a.data + row * a.shape.dims[2] + MESHDP_AT(a, 2, k);
}

template <class T> inline void array_store(const array_t<T>& a, int i, T x) {
    *address(a, i) = x;
}
template <class T> inline void array_store(const array_t<T>& a, int i, int j, T x) {
    *address(a, i, j) = x;
}
template <class T> inline void array_store(const array_t<T>& a, int i, int j, int k, T x) {
    *address(a, i, j, k) = x;
}

template <class T> inline T atomic_add(const array_t<T>& a, int i, T x) {
    return atomic_add(address(a, i), x);
}
template <class T> inline T atomic_add(const array_t<T>& a, int i, int j, T x) {
    return atomic_add(address(a, i, j), x);
}
template <class T> inline T atomic_cas(const array_t<T>& a, int i, T old, T x) {
    return atomic_cas(address(a, i), old, x);
}

// Warp's range fits two registers, so the compiler packs it into them, and then can't see the step.
struct loop_t {
    int i, end, step, padding[2];
};
inline loop_t loop(int start, int end, int step = 1) { return {start, end, step}; }
inline loop_t loop(int end) { return {0, end, 1}; }
inline bool iter_cmp(const loop_t& r) { return r.step > 0 ? r.i < r.end : r.step < 0 && r.i > r.end; }
inline int iter_next(loop_t& r) { return (r.i += r.step) - r.step; }

}  // namespace wp

#define range_t loop_t
#define range(...) loop(__VA_ARGS__)

// Every launch has one dimension.
#undef builtin_tid1d
#define builtin_tid1d() static_cast<int>(task_index)
