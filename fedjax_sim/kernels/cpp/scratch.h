// Working memory that belongs to the calling thread and outlives the call, so that a training step allocates nothing.
#pragma once

#include <memory>
#include <new>
#include <vector>

#include "simd.h"

// A thread's blocks are a stack: the n-th Take returns the same block, grown if need be, until its Scratch ends.
class Scratch {
 public:
  Scratch() = default;
  Scratch(const Scratch&) = delete;
  ~Scratch() { Taken() = taken_before_; }

  template <class T = float>
  T* Take(Index count) {
    std::vector<Block>& blocks = Blocks();
    if (Taken() == blocks.size()) blocks.emplace_back();
    Block& block = blocks[Taken()++];
    if (const size_t bytes = count * sizeof(T); block.bytes < bytes) {
      block = {};  // free it before asking for more
      block.data.reset(::operator new(bytes, kCacheLine));
      block.bytes = bytes;
    }
    return static_cast<T*>(block.data.get());
  }

  template <class T = float>
  T* Zeros(Index count) {
    T* data = Take<T>(count);
    std::fill_n(data, count, T{});
    return data;
  }

 private:
  static constexpr std::align_val_t kCacheLine{64};
  struct Free {
    void operator()(void* data) const { ::operator delete(data, kCacheLine); }
  };
  struct Block {
    std::unique_ptr<void, Free> data;
    size_t bytes = 0;
  };
  static std::vector<Block>& Blocks() {
    static thread_local std::vector<Block> blocks;
    return blocks;
  }
  static size_t& Taken() {
    static thread_local size_t taken = 0;
    return taken;
  }
  const size_t taken_before_ = Taken();
};
