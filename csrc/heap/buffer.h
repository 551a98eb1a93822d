// A growing array of plain values. It grows by moving pages instead of copying them, so unlike
// std::vector it never needs three times its size.
#pragma once

#include <type_traits>

#include "pages.h"

namespace leakcheck {

template <class T>
class Buffer {
    static_assert(std::is_trivially_copyable_v<T>);

public:
    Buffer() = default;
    Buffer(const Buffer&) = delete;
    Buffer& operator=(const Buffer&) = delete;
    ~Buffer() { pages::release(items_, capacity_ * sizeof(T)); }

    void push(const T& item)
    {
        if (size_ == capacity_) {
            grow();
        }
        items_[size_++] = item;
    }

    void clear() { size_ = 0; }
    size_t size() const { return size_; }
    T& operator[](size_t index) { return items_[index]; }
    const T& operator[](size_t index) const { return items_[index]; }
    T* begin() const { return items_; }
    T* end() const { return items_ + size_; }

private:
    void grow()
    {
        size_t capacity = capacity_ ? capacity_ + capacity_ / 2 : 64;
        items_ = static_cast<T*>(pages::grow(items_, capacity_ * sizeof(T), capacity * sizeof(T)));
        capacity_ = capacity;
    }

    T* items_ = nullptr;
    size_t size_ = 0;
    size_t capacity_ = 0;
};

}  // namespace leakcheck
