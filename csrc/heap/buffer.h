// A growing array of plain values. It grows with realloc, which moves pages instead of copying them, so unlike
// std::vector it never needs three times its size.
#pragma once

#include <cstdlib>
#include <new>
#include <type_traits>

namespace leakcheck {

template <class T>
class Buffer {
    static_assert(std::is_trivially_copyable_v<T>);

public:
    Buffer() = default;
    Buffer(const Buffer&) = delete;
    Buffer& operator=(const Buffer&) = delete;
    ~Buffer() { std::free(items_); }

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
        void* items = std::realloc(items_, capacity * sizeof(T));
        if (!items) {
            throw std::bad_alloc();
        }
        items_ = static_cast<T*>(items);
        capacity_ = capacity;
    }

    T* items_ = nullptr;
    size_t size_ = 0;
    size_t capacity_ = 0;
};

}  // namespace leakcheck
