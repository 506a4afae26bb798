//! The classes that objects have and that code may name, with their ancestors.

macro_rules! classes {
    ($($class:ident $name:literal [$($parent:ident)*])*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Class {
            $($class),*
        }

        impl Class {
            const ALL: &[Self] = &[$(Self::$class),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$class => $name),*
                }
            }

            /// The superclass, and the included modules.
            const fn parents(self) -> &'static [Self] {
                match self {
                    $(Self::$class => &[$(Self::$parent),*]),*
                }
            }
        }
    };
}

classes! {
    Object "Object" []
    Comparable "Comparable" []
    Enumerable "Enumerable" []
    OfClasses "Class" [Object]
    Nil "NilClass" [Object]
    True "TrueClass" [Object]
    False "FalseClass" [Object]
    Numeric "Numeric" [Object Comparable]
    Integer "Integer" [Numeric]
    Float "Float" [Numeric]
    Rational "Rational" [Numeric]
    String "String" [Object Comparable]
    Symbol "Symbol" [Object Comparable]
    Array "Array" [Object Enumerable]
    Hash "Hash" [Object Enumerable]
    Range "Range" [Object Enumerable]
    File "File" [Object Enumerable]
    Regexp "Regexp" [Object]
    MatchData "MatchData" [Object]
    Time "Time" [Object Comparable]
    Date "Date" [Object Comparable]
    DateTime "DateTime" [Date]
    EventTime "Fluent::EventTime" [Object]
    Uri "URI" [Object]
    IpAddr "IPAddr" [Object Comparable]
    Addrinfo "Addrinfo" [Object]
    Encoding "Encoding" [Object]
    Extension "MessagePack::ExtensionValue" [Object]

    Exception "Exception" [Object]
    StandardError "StandardError" [Exception]
    ArgumentError "ArgumentError" [StandardError]
    DateError "Date::Error" [ArgumentError]
    IpAddrError "IPAddr::Error" [ArgumentError]
    InvalidAddressError "IPAddr::InvalidAddressError" [IpAddrError]
    InvalidPrefixError "IPAddr::InvalidPrefixError" [InvalidAddressError]
    AddressFamilyError "IPAddr::AddressFamilyError" [IpAddrError]
    DomainError "Math::DomainError" [StandardError]
    EncodingError "EncodingError" [StandardError]
    CompatibilityError "Encoding::CompatibilityError" [EncodingError]
    ConverterNotFoundError "Encoding::ConverterNotFoundError" [EncodingError]
    InvalidByteSequenceError "Encoding::InvalidByteSequenceError" [EncodingError]
    UndefinedConversionError "Encoding::UndefinedConversionError" [EncodingError]
    IndexError "IndexError" [StandardError]
    KeyError "KeyError" [IndexError]
    IoError "IOError" [StandardError]
    EofError "EOFError" [IoError]
    JsonError "JSON::JSONError" [StandardError]
    GeneratorError "JSON::GeneratorError" [JsonError]
    ParserError "JSON::ParserError" [JsonError]
    NestingError "JSON::NestingError" [ParserError]
    NameError "NameError" [StandardError]
    NoMethodError "NoMethodError" [NameError]
    RangeError "RangeError" [StandardError]
    FloatDomainError "FloatDomainError" [RangeError]
    RegexpError "RegexpError" [StandardError]
    ResolvError "Resolv::ResolvError" [StandardError]
    RuntimeError "RuntimeError" [StandardError]
    FrozenError "FrozenError" [RuntimeError]
    SystemCallError "SystemCallError" [StandardError]
    PermissionDenied "Errno::EACCES" [SystemCallError]
    NoSuchFile "Errno::ENOENT" [SystemCallError]
    TypeError "TypeError" [StandardError]
    UriError "URI::Error" [StandardError]
    InvalidUriError "URI::InvalidURIError" [UriError]
    InvalidComponentError "URI::InvalidComponentError" [UriError]
    YajlParseError "Yajl::ParseError" [StandardError]
    ZeroDivisionError "ZeroDivisionError" [StandardError]
}

impl Class {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|class| class.name() == name)
    }

    /// Whether this class is `ancestor`, inherits from it or includes it.
    pub const fn is_a(self, ancestor: Self) -> bool {
        self as u8 == ancestor as u8 || any_is_a(self.parents(), ancestor)
    }
}

const fn any_is_a(classes: &[Class], ancestor: Class) -> bool {
    matches!(classes, [first, rest @ ..] if first.is_a(ancestor) || any_is_a(rest, ancestor))
}

#[derive(Clone, Copy)]
pub struct ClassSet(u128);

impl ClassSet {
    /// The classes and all their descendants.
    pub const fn under(ancestors: &[Class]) -> Self {
        let [first, rest @ ..] = ancestors else { return Self(0) };
        let mut set = Self::under(rest);
        let mut at = 0;
        while at < Class::ALL.len() {
            set.0 |= (Class::ALL[at].is_a(*first) as u128) << at;
            at += 1;
        }
        set
    }

    #[inline]
    pub fn contains(self, class: Class) -> bool {
        self.0 >> class as u8 & 1 == 1
    }
}
