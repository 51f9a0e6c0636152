// PTX text as tokens.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace kernelproof::sim::ptx {

[[noreturn]] void malformed(uint32_t line, const std::string& what);
[[noreturn]] void unsupported(uint32_t line, const std::string& what);

struct Token {
  enum Kind { End, Name, Directive, Number, String, Symbol } kind = End;
  std::string_view text;  // a directive includes its dot
  uint32_t line = 0;
};

struct Literal {
  enum Kind { Integer, Single, Double } kind = Integer;
  uint64_t bits = 0;

  // The bits of the value as a float of this many bytes.
  uint64_t as_float(uint32_t bytes) const;
};

class Lexer {
 public:
  explicit Lexer(std::string_view text, uint32_t line = 1) : rest_(text), line_(line) { advance(); }

  const Token& peek() const { return next_; }
  bool is_in_inline_assembly() const { return is_inline_; }
  Token take();
  bool accept(std::string_view text);
  void expect(std::string_view text);
  std::string_view name();
  Literal literal();
  uint32_t count();  // a literal that must be a 32-bit whole number

  // At an opening brace: skips to its partner, and returns the text from one to the other.
  std::string_view braced();
  void skip_past(std::string_view text);
  [[noreturn]] void fail(const std::string& expected) const;

 private:
  void advance();
  void skip_blanks();
  size_t token_length(Token::Kind kind) const;

  std::string_view rest_;
  uint32_t line_;
  bool is_inline_ = false;
  Token next_;
};

}  // namespace kernelproof::sim::ptx
