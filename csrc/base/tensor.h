// The core's tensor: a type, sizes and strides, and a place in some memory.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "csrc/base/device.h"
#include "csrc/base/sizes.h"
#include "csrc/base/types.h"

namespace fatwood {

// Bytes that tensors share. The host makes them (host.h), so that its own tensors can share them.
class Memory {
 public:
  // What a kernel has worked out from bytes that never change, such as a packed matrix.
  struct Derived {
    virtual ~Derived() = default;
  };

  // The file that mapped memory lies in.
  struct Source {
    virtual ~Source() = default;

    // Throws if the file has changed.
    virtual void check() const = 0;
  };

  Memory() = default;
  Memory(const Memory&) = delete;
  virtual ~Memory() { delete derived.load(); }

  virtual const void* data() const = 0;
  virtual void* mutable_data() = 0;
  virtual size_t bytes() const = 0;

  // The same for all objects that stand for these bytes.
  virtual const void* identity() const { return this; }

  // Whether someone else frees them, such as a caller of the C API.
  virtual bool is_borrowed() const = 0;

  // Whether anything can reach them other than through this object.
  virtual bool is_shared() const { return is_borrowed(); }

  // Says that a program has changed them.
  virtual void note_write() {}

  std::atomic<Derived*> derived = nullptr;  // It is set at most once, and this object owns it.

  // If it is set, the system may drop these bytes, and read them again on demand.
  std::shared_ptr<const Source> source;
};

// Copies share their memory, and a const one still lets its elements be written.
class Tensor {
 public:
  static constexpr size_t kMaxRank = 64;

  // A kLazy tensor's memory does not say what its values are: it may be conjugated, say. A kOther
  // is sparse or nested. Only the provider that made either can read it.
  enum class Form : uint8_t { kPlain, kLazy, kOther };

  Tensor();  // Undefined: it stands for none.
  Tensor(const Tensor&);
  Tensor(Tensor&&) noexcept;
  Tensor& operator=(const Tensor&);
  Tensor& operator=(Tensor&&) noexcept;
  ~Tensor();

  // With no strides, it is row-major. Strides and the offset count elements.
  Tensor(std::shared_ptr<Memory> memory, Type type, Ints sizes, Ints strides = {},
         int64_t offset = 0, Device device = kCpu);

  bool defined() const { return memory_ != nullptr; }
  void reset() { memory_.reset(); }

  Type type() const { return type_; }
  Device device() const { return device_; }
  Form form() const { return form_; }

  // Whether the core may read and write its elements.
  bool is_plain() const { return defined() && form_ == Form::kPlain && device_.is_cpu(); }

  int64_t dim() const { return sizes_.size(); }
  Ints sizes() const { return sizes_; }
  Ints strides() const { return strides_; }
  int64_t offset() const { return offset_; }
  int64_t numel() const { return numel_; }
  size_t nbytes() const { return numel_ * bytes_of(type_); }
  bool is_contiguous() const { return is_contiguous_; }

  // These may count from the end, and throw for a dimension that it lacks.
  int64_t size(int64_t dim) const { return sizes_[index_of(dim)]; }
  int64_t stride(int64_t dim) const { return strides_[index_of(dim)]; }

  // Its first element. Neither checks `T`.
  template <typename T = void>
  const T* data() const {
    return static_cast<const T*>(at_offset(const_cast<void*>(memory_->data())));
  }

  template <typename T = void>
  T* mutable_data() const {
    return static_cast<T*>(at_offset(memory_->mutable_data()));
  }

  const std::shared_ptr<Memory>& memory() const { return memory_; }

  bool shares_memory_with(const Tensor& other) const {
    return defined() && other.defined() && memory_->identity() == other.memory_->identity();
  }

  // Whether nothing but this object can reach its memory.
  bool is_sole_owner() const { return memory_.use_count() == 1 && !memory_->is_shared(); }

  // How many elements lie from its first to just past its last.
  int64_t extent() const;

  // Another way to see a plain tensor's memory. The caller keeps it within bounds.
  Tensor view(Ints sizes, Ints strides, int64_t offset) const {
    FATWOOD_CHECK(form_ == Form::kPlain, "The core can view only a plain tensor.");
    return {memory_, type_, sizes, strides, offset, device_};
  }

  // Some of the slices along a dimension.
  Tensor narrow(int64_t dim, int64_t first, int64_t count) const;

  // For a host: this is the tensor that its memory was taken from, and no other view of it.
  bool is_original() const { return is_original_; }
  void mark_original(Form form) { is_original_ = true, form_ = form; }

 private:
  size_t index_of(int64_t dim) const {
    const size_t index = dim < 0 ? dim + sizes_.size() : dim;
    FATWOOD_CHECK_INDEX(index < sizes_.size(), "A tensor of shape ", sizes(), " has no dimension ",
                        dim, ".");
    return index;
  }

  void* at_offset(void* base) const {
    return numel_ ? static_cast<char*>(base) + offset_ * bytes_of(type_) : base;
  }

  std::shared_ptr<Memory> memory_;
  Sizes sizes_, strides_;
  int64_t offset_ = 0, numel_ = 0;
  Type type_ = Type::kFloat32;
  Device device_;
  Form form_ = Form::kPlain;
  bool is_contiguous_ = true, is_original_ = false;
};

using TensorList = std::vector<Tensor>;

// Memory of its own on the CPU, whose elements are not set. `strides` must leave no gaps.
Tensor empty(Ints sizes, Type type = Type::kFloat32, Ints strides = {});

// Throws for a negative size, and for one too large to address.
size_t bytes_for(Ints sizes, Type type);

// Such as "float32[8, 32]".
std::string describe(Type type, Ints shape);
inline std::string describe(const Tensor& tensor) {
  return describe(tensor.type(), tensor.sizes());
}

}  // namespace fatwood
