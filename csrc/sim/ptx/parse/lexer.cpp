#include "sim/ptx/parse/lexer.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "sim/machine/bit_cast.h"
#include "sim/machine/status.h"
#include "sim/machine/text.h"

namespace kernelproof::sim::ptx {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word(char c) {
  return is_digit(c) || ((c | 32) >= 'a' && (c | 32) <= 'z') || c == '_' || c == '$';
}

bool parse_digits(std::string_view digits, int base, uint64_t& value) {
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, base);
  return error == std::errc() && end == digits.end();
}

bool parse_number(std::string_view number, Literal& literal) {
  const char prefix = number.size() > 2 && number[0] == '0' ? number[1] | 32 : 0;
  if (prefix == 'f' || prefix == 'd') {
    literal.kind = prefix == 'f' ? Literal::Single : Literal::Double;
    return number.size() == (prefix == 'f' ? 10 : 18) &&
           parse_digits(number.substr(2), 16, literal.bits);
  }
  if (prefix != 'x' && number.find_first_of(".eE") != number.npos) {
    double value = 0;
    const auto [end, error] = std::from_chars(number.begin(), number.end(), value);
    literal = {Literal::Double, bit_cast<uint64_t>(value)};
    return error == std::errc() && end == number.end();
  }
  if (number.back() == 'U') number.remove_suffix(1);
  if (prefix == 'x' || prefix == 'b') {
    return parse_digits(number.substr(2), prefix == 'x' ? 16 : 2, literal.bits);
  }
  return parse_digits(number, number[0] == '0' ? 8 : 10, literal.bits);
}

}  // namespace

void malformed(uint32_t line, const std::string& what) {
  throw Error(Status::InvalidPtx, text({"malformed PTX, line ", line, ": ", what}));
}

void unsupported(uint32_t line, const std::string& what) {
  throw Error(Status::NotSupported, text({"the simulator lacks ", what, " (PTX line ", line, ")"}));
}

uint64_t Literal::as_float(uint32_t bytes) const {
  if (kind == (bytes == 4 ? Single : Double)) return bits;
  const double value = kind == Integer  ? double(int64_t(bits))
                       : kind == Single ? bit_cast<float>(uint32_t(bits))
                                        : bit_cast<double>(bits);
  return bytes == 4 ? bit_cast<uint32_t>(float(value)) : bit_cast<uint64_t>(value);
}

void Lexer::skip_blanks() {
  while (!rest_.empty()) {
    size_t length = 1;
    if (rest_[0] == '/' && rest_.substr(0, 2) == "//") {
      length = std::min(rest_.find('\n'), rest_.size());
      if (rest_.substr(0, length) == "// begin inline asm") is_inline_ = true;
      if (rest_.substr(0, length) == "// end inline asm") is_inline_ = false;
    } else if (rest_[0] == '/' && rest_.substr(0, 2) == "/*") {
      if ((length = rest_.find("*/", 2)) == rest_.npos) malformed(line_, "a comment never ends");
      line_ += std::count(rest_.begin(), rest_.begin() + length, '\n');
      length += 2;
    } else if (rest_[0] == '\n') {
      ++line_;
    } else if (rest_[0] != ' ' && rest_[0] != '\t' && rest_[0] != '\r') {
      return;
    }
    rest_.remove_prefix(length);
  }
}

size_t Lexer::token_length(Token::Kind kind) const {
  const auto at = [&](size_t index) { return index < rest_.size() ? rest_[index] : '\0'; };
  size_t length = 1;
  if (kind == Token::Symbol) return length;
  if (kind == Token::String) {
    for (; at(length) != '"'; length += at(length) == '\\' ? 2 : 1) {
      if (length >= rest_.size()) malformed(line_, "a string never ends");
    }
    return length + 1;
  }
  for (;; ++length) {
    const char c = at(length);
    if (kind == Token::Directive && c == ':' && at(length + 1) == ':') {
      ++length;
    } else if (kind == Token::Number && (c == '-' || c == '+')) {
      const bool is_exponent =
          (at(length - 1) | 32) == 'e' && (is_digit(at(1)) || !is_word(at(1)) || length == 2);
      if (!is_exponent) return length;
    } else if (!is_word(c) && !(kind == Token::Number && c == '.')) {
      return length;
    }
  }
}

void Lexer::advance() {
  skip_blanks();
  if (rest_.empty()) return void(next_ = {Token::End, rest_, line_});
  const char c = rest_[0];
  const Token::Kind kind = is_digit(c)              ? Token::Number
                           : is_word(c) || c == '%' ? Token::Name
                           : c == '.'               ? Token::Directive
                           : c == '"'               ? Token::String
                                                    : Token::Symbol;
  next_ = {kind, rest_.substr(0, token_length(kind)), line_};
  rest_.remove_prefix(next_.text.size());
}

Token Lexer::take() {
  const Token token = next_;
  if (token.kind == Token::End) fail("more");
  advance();
  return token;
}

bool Lexer::accept(std::string_view text) {
  if (next_.text != text) return false;
  advance();
  return true;
}

void Lexer::expect(std::string_view wanted) {
  if (!accept(wanted)) fail(text({"`", wanted, "`"}));
}

std::string_view Lexer::name() {
  if (next_.kind != Token::Name) fail("a name");
  return take().text;
}

Literal Lexer::literal() {
  const bool negative = accept("-");
  Literal literal;
  if (next_.kind != Token::Number || !parse_number(next_.text, literal)) fail("a number");
  advance();
  if (negative && literal.kind == Literal::Integer) {
    literal.bits = -literal.bits;
  } else if (negative) {
    literal.bits ^= 1ull << (literal.kind == Literal::Single ? 31 : 63);
  }
  return literal;
}

uint32_t Lexer::count() {
  const Literal value = literal();
  if (value.kind != Literal::Integer || value.bits > UINT32_MAX) {
    malformed(next_.line, "a size or an index is out of range");
  }
  return value.bits;
}

// Most functions of a module never run, so this only counts braces and makes no tokens.
std::string_view Lexer::braced() {
  if (next_.text != "{") fail("`{`");
  const Token opening = next_;
  for (size_t depth = 1; depth;) {
    skip_blanks();
    if (rest_.empty()) malformed(opening.line, "the text ends before this brace is closed");
    depth += (rest_[0] == '{') - (rest_[0] == '}');
    size_t length = rest_[0] == '"' ? token_length(Token::String) : 1;
    while (depth && length < rest_.size() && (is_word(rest_[length]) || rest_[length] == '.'))
      ++length;
    rest_.remove_prefix(length);
  }
  const std::string_view whole(opening.text.data(), rest_.data() - opening.text.data());
  advance();
  return whole;
}

void Lexer::skip_past(std::string_view text) {
  while (take().text != text) continue;
}

void Lexer::fail(const std::string& expected) const {
  malformed(next_.line,
            next_.kind == Token::End
                ? text({"expected ", expected, ", but the text ends"})
                : text({"expected ", expected, ", found `", next_.text.substr(0, 60), "`"}));
}

}  // namespace kernelproof::sim::ptx
