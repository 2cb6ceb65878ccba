// Stands in for the Python bindings on a platform that has no Python here. The same list of kernels
// becomes a program that answers calls on its standard streams; remote.py is the other end.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

#include "cpu.hpp"
#include "kernels/array.hpp"

namespace factorkit {
namespace remote {

inline void receive(void* target, std::size_t bytes) {
  if (std::fread(target, 1, bytes, stdin) != bytes) std::exit(0);
}
inline void send(const void* source, std::size_t bytes) { std::fwrite(source, 1, bytes, stdout); }

template <class T>
T receive() {
  T value;
  receive(&value, sizeof value);
  return value;
}

// An array or a scalar (no dimensions), with NumPy's letter for its kind; a list ('l'), a function
// ('c') or None ('n').
struct Value {
  std::int64_t kind, item_size;
  std::vector<Index> shape;
  std::vector<unsigned char> bytes;
  std::vector<Value> items;
  bool written = false;

  Value() : kind(receive<std::int64_t>()), item_size(receive<std::int64_t>()) {
    shape.resize(receive<std::int64_t>());
    Index count = 1;
    for (Index& extent : shape) count *= extent = receive<std::int64_t>();
    if (kind == 'l') items.resize(count);
    bytes.resize(count * item_size);
    receive(bytes.data(), bytes.size());
  }

  // Takes what a function on the other side has written to the kernel's inputs.
  void refresh(const Value& fresh) {
    for (std::size_t i = 0; i < items.size(); ++i) items[i].refresh(fresh.items[i]);
    if (!written) std::copy(fresh.bytes.begin(), fresh.bytes.end(), bytes.begin());
  }

  void send_back() const {
    for (const Value& item : items) item.send_back();
    send(&written, 1);
    if (written) send(bytes.data(), bytes.size());
  }
};

// By name, each overload: its result, or nothing if the arguments do not suit it.
using Module = std::multimap<std::string, std::function<std::string(Value&)>>;

inline Module kernels;
inline std::vector<Value*> calls;  // the arguments of those under way

// Until an empty name comes.
inline void answer_calls() {
  for (;;) {
    const Value name;
    if (name.bytes.empty()) return;
    Value arguments;
    std::string reply;
    calls.push_back(&arguments);
    try {
      auto [each, end] = kernels.equal_range({name.bytes.begin(), name.bytes.end()});
      for (; each != end && reply.empty(); ++each) reply = each->second(arguments);
    } catch (const std::invalid_argument& error) {
      reply = std::string("!") + error.what();
    }
    calls.pop_back();
    std::puts(reply.c_str());
    arguments.send_back();
    std::fflush(stdout);
  }
}

template <class T>
constexpr char kKind = std::is_same_v<T, bool>       ? 'b'
                       : std::is_floating_point_v<T> ? 'f'
                       : std::is_signed_v<T>         ? 'i'
                                                     : 'u';

template <class T>
std::enable_if_t<std::is_arithmetic_v<T>, bool> load(Value& value, T& out) {
  const void* data = value.bytes.data();
  if (!value.shape.empty() || (value.kind == 'f' && kKind<T> != 'f')) return false;
  out = value.kind == 'f' ? T(*static_cast<const double*>(data))
                          : T(*static_cast<const std::int64_t*>(data));
  return true;
}

template <class T, int Dimensions>
bool load(Value& value, Array<T, Dimensions>& out) {
  if (value.kind != kKind<std::remove_const_t<T>> || value.item_size != sizeof(T)) return false;
  if (value.shape.size() != Dimensions) return false;
  std::copy(value.shape.begin(), value.shape.end(), out.shape.begin());
  out.data = reinterpret_cast<T*>(value.bytes.data());
  value.written = !std::is_const_v<T>;
  return true;
}

template <class T>
bool load(Value& value, std::vector<T>& out) {
  out.resize(value.items.size());
  bool loaded = value.kind == 'l';
  for (std::size_t i = 0; i < out.size(); ++i) loaded &= load(value.items[i], out[i]);
  return loaded;
}

inline bool load(Value& value, std::function<void(Index)>& out) {
  if (value.kind != 'c') return value.kind == 'n';
  out = [](Index number) {
    std::puts(("?" + std::to_string(number)).c_str());
    std::fflush(stdout);
    answer_calls();  // the function may use kernels too
    calls.back()->refresh(Value());
  };
  return true;
}

// Results travel as JSON.
template <class T>
std::string json(const T& value) {
  if constexpr (std::is_floating_point_v<T>) {
    char digits[40];
    std::snprintf(digits, sizeof digits, "\"%a\"", double(value));
    return digits;
  } else if constexpr (std::is_same_v<T, bool>) {
    return value ? "true" : "false";
  } else if constexpr (std::is_integral_v<T>) {
    return std::to_string(value);
  } else {
    std::string items = std::apply([](auto... each) { return (("," + json(each)) + ...); }, value);
    return "[" + items.substr(1) + "]";
  }
}

}  // namespace remote

using remote::Module;

template <class Result, class... Parameters>
void bind(Module& module, const char* name, Result (*kernel)(Parameters...)) {
  module.emplace(name, [kernel](remote::Value& given) -> std::string {
    std::tuple<std::decay_t<Parameters>...> arguments;
    auto next = given.items.begin();
    const auto load = [&](auto&... each) { return (remote::load(*next++, each) && ...); };
    if (given.items.size() != sizeof...(Parameters) || !std::apply(load, arguments)) return "";
    if constexpr (std::is_void_v<Result>) {
      std::apply(kernel, arguments);
      return "null";
    } else {
      return remote::json(std::apply(kernel, arguments));
    }
  });
}

inline void serve() {
#ifdef _WIN32
  _setmode(_fileno(stdin), _O_BINARY);
  _setmode(_fileno(stdout), _O_BINARY);
#endif
  bind(remote::kernels, "cpu_level", instruction_set_level);
  remote::answer_calls();
}

}  // namespace factorkit

#define PYBIND11_MODULE(unused, module)       \
  void list_kernels(factorkit::Module&);      \
  int main() {                                \
    list_kernels(factorkit::remote::kernels); \
    factorkit::serve();                       \
  }                                           \
  void list_kernels(factorkit::Module& module)
