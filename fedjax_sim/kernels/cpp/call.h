// One call from XLA. A kernel trusts its sizes, so each array is checked against the size that the kernel will use.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <initializer_list>
#include <new>

#include "simd.h"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

struct Misfit {};

inline void Require(bool condition) {
  if (!condition) throw Misfit{};
}

// The product of sizes, none of which may be zero.
inline Index Size(std::initializer_list<Index> sizes) {
  Index product = 1;
  for (const Index size : sizes) Require(size > 0 && !__builtin_mul_overflow(product, size, &product));
  return product;
}

// XLA maps fresh memory for each call of a program. Touching it 4 KB at a time can take a third of a short job.
inline void AskForHugePages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr size_t kHugePage = 2 << 20;
  static const uintptr_t page = sysconf(_SC_PAGESIZE);
  const uintptr_t first = reinterpret_cast<uintptr_t>(data);
  if (bytes >= kHugePage) madvise(reinterpret_cast<void*>(first - first % page), bytes + first % page, MADV_HUGEPAGE);
#endif
}

// Hands out the options, the arguments and the results, each in their order. An optional array is empty if absent.
// Under vmap every array has further leading axes, each whole or of length 1, and a Call is for one lane of them.
class Call {
 public:
  using Integers = ffi::Span<const int64_t>;

  Call(ffi::RemainingArgs arguments, ffi::RemainingRets results, Integers options, float number, Integers lanes,
       Index lane)
      : number(number), arguments_(arguments), results_(results), options_(options), lanes_(lanes), lane_(lane) {}

  Index Option() {
    Require(option_ < options_.size() && options_[option_] >= 0 && options_[option_] < (Index{1} << 40));
    return options_[option_++];
  }
  bool Flag() { return Option() != 0; }

  template <class T = float>
  const T* In(Index size, bool optional = false) {
    const auto array = arguments_.get<ffi::AnyBuffer>(argument_++);
    Require(array.has_value());
    return Place<T>(*array, size, optional);
  }

  template <class T = float>
  T* Out(Index size, bool optional = false) {
    auto array = results_.get<ffi::AnyBuffer>(result_++);
    Require(array.has_value());
    if (lane_ == 0) AskForHugePages((*array)->untyped_data(), (*array)->size_bytes());
    return Place<T>(**array, size, optional);
  }

  // The values in the next argument, over all lanes.
  Index NextSize() const {
    const auto array = arguments_.get<ffi::AnyBuffer>(argument_);
    Require(array.has_value());
    return array->element_count();
  }

  const float number;

 private:
  template <class T>
  T* Place(const ffi::AnyBuffer& array, Index size, bool optional) const {
    if (optional && !array.element_count()) return nullptr;
    Require(array.dimensions().size() >= lanes_.size());
    Index offset = 0, stride = size, lane = lane_;
    for (size_t axis = lanes_.size(); axis--; lane /= lanes_[axis]) {
      const Index length = array.dimensions()[axis];
      Require(length == 1 || length == lanes_[axis]);
      offset += lane % lanes_[axis] % length * stride, stride = Size({stride, length});
    }
    Require(Index(array.element_count()) == stride && array.size_bytes() == stride * sizeof(T));
    return static_cast<T*>(array.untyped_data()) + offset;
  }

  ffi::RemainingArgs arguments_;
  ffi::RemainingRets results_;
  Integers options_, lanes_;
  Index lane_;
  size_t argument_ = 0, result_ = 0, option_ = 0;
};

// `rank` is that of the first result in one lane. Any axes before those are lanes.
template <void (*kKernel)(Call&)>
ffi::Error EachLane(ffi::RemainingArgs arguments, ffi::RemainingRets results, Call::Integers options, float number,
                    int64_t rank) {
  try {
    auto first = results.get<ffi::AnyBuffer>(0);
    Require(first.has_value() && rank >= 0);
    const Call::Integers shape = (*first)->dimensions(),
                         lanes(shape.begin(), std::max<Index>(Index(shape.size()) - rank, 0));
    Index count = 1;
    for (const Index length : lanes) count *= length;
    for (Index lane = 0; lane < count; lane++) {
      Call call(arguments, results, options, number, lanes, lane);
      kKernel(call);
    }
  } catch (const Misfit&) {
    return ffi::Error::InvalidArgument("a kernel's options and the sizes of its arrays do not agree");
  } catch (const std::bad_alloc&) {
    return ffi::Error(ffi::ErrorCode::kResourceExhausted, "a kernel has no memory to work in");
  }
  return ffi::Error::Success();
}

// Starts the definition of an entry point, whose body has `call`.
#define KERNEL(name)                                                                         \
  static void name##_on_lane(Call& call);                                                    \
  extern "C" __attribute__((visibility("default"))) XLA_FFI_Error* name(XLA_FFI_CallFrame*); \
  XLA_FFI_DEFINE_HANDLER_SYMBOL(name, EachLane<name##_on_lane>,                              \
                                ffi::Ffi::Bind()                                             \
                                    .RemainingArgs()                                         \
                                    .RemainingRets()                                         \
                                    .Attr<Call::Integers>("options")                         \
                                    .Attr<float>("number")                                   \
                                    .Attr<int64_t>("rank"));                                 \
  static void name##_on_lane(Call& call)
