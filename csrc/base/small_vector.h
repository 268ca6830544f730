#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <span>
#include <type_traits>

namespace fatwood {

// A vector of plain values that allocates only past `kInline` of them.
template <typename T, size_t kInline>
class SmallVector {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  using value_type = T;

  SmallVector() {}
  explicit SmallVector(size_t count, T value = T()) { resize(count, value); }
  SmallVector(std::initializer_list<T> items) { append(items); }
  explicit SmallVector(std::span<const T> items) { append(items); }
  SmallVector(const SmallVector& other) { append(other); }
  ~SmallVector() { release(); }

  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) {
      size_ = 0;
      append(other);
    }
    return *this;
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  T* end() { return data_ + size_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  T& operator[](size_t index) { return data_[index]; }
  const T& operator[](size_t index) const { return data_[index]; }
  T& back() { return data_[size_ - 1]; }
  const T& back() const { return data_[size_ - 1]; }

  void clear() { size_ = 0; }
  void pop_back() { --size_; }

  void push_back(T item) {
    reserve(size_ + 1);
    data_[size_++] = item;
  }

  // The items must not be its own.
  void append(std::span<const T> items) {
    reserve(size_ + items.size());
#ifdef __clang__
#pragma clang loop vectorize(disable) unroll(disable)  // There are few, and many places copy them.
#endif
    for (const T& item : items) {
      data_[size_++] = item;
    }
  }

  void resize(size_t count, T value = T()) {
    reserve(count);
    std::fill(data_ + std::min<size_t>(size_, count), data_ + count, value);
    size_ = count;
  }

  void insert(size_t index, T item) {
    push_back(item);
    std::rotate(begin() + index, end() - 1, end());
  }

  void erase(size_t index) {
    std::copy(begin() + index + 1, end(), begin() + index);
    --size_;
  }

 private:
  void reserve(size_t count) {
    if (count > capacity_) [[unlikely]] {
      grow(count);
    }
  }

  [[gnu::noinline]] void grow(size_t count) {
    T* const larger = new T[2 * count];
    std::copy_n(data_, size_, larger);
    release();
    data_ = larger;
    capacity_ = 2 * count;
  }

  void release() {
    if (data_ != inline_) [[unlikely]] {
      delete[] data_;
    }
  }

  T* data_ = inline_;
  uint32_t size_ = 0, capacity_ = kInline;
  T inline_[kInline];
};

}  // namespace fatwood
