//! A status always has three digits.

use core::fmt;

use crate::HttpError;

/// A response's status code, from 100 to 999.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Status(u16);

impl Status {
    /// The status `code`, if it has three digits.
    #[inline]
    pub const fn new(code: u16) -> Result<Self, HttpError> {
        match code {
            100..=999 => Ok(Self(code)),
            _ => Err(HttpError::InvalidStatus),
        }
    }

    /// The code as a number.
    #[inline]
    pub const fn as_u16(self) -> u16 {
        self.0
    }

    /// Whether the code is 1xx.
    #[inline]
    pub const fn is_informational(self) -> bool {
        self.0 / 100 == 1
    }

    /// Whether the code is 2xx.
    #[inline]
    pub const fn is_success(self) -> bool {
        self.0 / 100 == 2
    }

    /// Whether the code is 3xx.
    #[inline]
    pub const fn is_redirection(self) -> bool {
        self.0 / 100 == 3
    }

    /// Whether the code is 4xx.
    #[inline]
    pub const fn is_client_error(self) -> bool {
        self.0 / 100 == 4
    }

    /// Whether the code is 5xx, or above, which RFC 9110 has clients treat alike.
    #[inline]
    pub const fn is_server_error(self) -> bool {
        self.0 >= 500
    }

    /// Whether a response with this status can have a body: all but 1xx, 204 and 304.
    #[inline]
    pub const fn allows_body(self) -> bool {
        !matches!(self.0, 100..=199 | 204 | 304)
    }
}

macro_rules! statuses {
    ($($code:literal $name:ident $reason:literal,)*) => {
        impl Status {
            $(
                #[doc = concat!($code, " ", $reason, ".")]
                pub const $name: Self = Self($code);
            )*

            /// The usual reason phrase, or an empty string for a code without a constant.
            pub const fn reason(self) -> &'static str {
                match self.0 {
                    $($code => $reason,)*
                    _ => "",
                }
            }
        }
    };
}

statuses! {
    100 CONTINUE "Continue",
    101 SWITCHING_PROTOCOLS "Switching Protocols",
    102 PROCESSING "Processing",
    103 EARLY_HINTS "Early Hints",
    200 OK "OK",
    201 CREATED "Created",
    202 ACCEPTED "Accepted",
    203 NON_AUTHORITATIVE_INFORMATION "Non-Authoritative Information",
    204 NO_CONTENT "No Content",
    205 RESET_CONTENT "Reset Content",
    206 PARTIAL_CONTENT "Partial Content",
    207 MULTI_STATUS "Multi-Status",
    300 MULTIPLE_CHOICES "Multiple Choices",
    301 MOVED_PERMANENTLY "Moved Permanently",
    302 FOUND "Found",
    303 SEE_OTHER "See Other",
    304 NOT_MODIFIED "Not Modified",
    307 TEMPORARY_REDIRECT "Temporary Redirect",
    308 PERMANENT_REDIRECT "Permanent Redirect",
    400 BAD_REQUEST "Bad Request",
    401 UNAUTHORIZED "Unauthorized",
    402 PAYMENT_REQUIRED "Payment Required",
    403 FORBIDDEN "Forbidden",
    404 NOT_FOUND "Not Found",
    405 METHOD_NOT_ALLOWED "Method Not Allowed",
    406 NOT_ACCEPTABLE "Not Acceptable",
    407 PROXY_AUTHENTICATION_REQUIRED "Proxy Authentication Required",
    408 REQUEST_TIMEOUT "Request Timeout",
    409 CONFLICT "Conflict",
    410 GONE "Gone",
    411 LENGTH_REQUIRED "Length Required",
    412 PRECONDITION_FAILED "Precondition Failed",
    413 CONTENT_TOO_LARGE "Content Too Large",
    414 URI_TOO_LONG "URI Too Long",
    415 UNSUPPORTED_MEDIA_TYPE "Unsupported Media Type",
    416 RANGE_NOT_SATISFIABLE "Range Not Satisfiable",
    417 EXPECTATION_FAILED "Expectation Failed",
    421 MISDIRECTED_REQUEST "Misdirected Request",
    422 UNPROCESSABLE_CONTENT "Unprocessable Content",
    423 LOCKED "Locked",
    424 FAILED_DEPENDENCY "Failed Dependency",
    425 TOO_EARLY "Too Early",
    426 UPGRADE_REQUIRED "Upgrade Required",
    428 PRECONDITION_REQUIRED "Precondition Required",
    429 TOO_MANY_REQUESTS "Too Many Requests",
    431 REQUEST_HEADER_FIELDS_TOO_LARGE "Request Header Fields Too Large",
    451 UNAVAILABLE_FOR_LEGAL_REASONS "Unavailable For Legal Reasons",
    500 INTERNAL_SERVER_ERROR "Internal Server Error",
    501 NOT_IMPLEMENTED "Not Implemented",
    502 BAD_GATEWAY "Bad Gateway",
    503 SERVICE_UNAVAILABLE "Service Unavailable",
    504 GATEWAY_TIMEOUT "Gateway Timeout",
    505 HTTP_VERSION_NOT_SUPPORTED "HTTP Version Not Supported",
    507 INSUFFICIENT_STORAGE "Insufficient Storage",
    511 NETWORK_AUTHENTICATION_REQUIRED "Network Authentication Required",
}

// This method is here so that `error` does not import this module.
impl HttpError {
    /// The response status for a request with this error.
    pub fn status(self) -> Status {
        match self {
            Self::BodyTooLarge { .. } | Self::ChunkLineTooLong { .. } => Status::CONTENT_TOO_LARGE,
            Self::TargetTooLong { .. } => Status::URI_TOO_LONG,
            Self::HeadTooLarge { .. }
            | Self::TooManyHeaders { .. }
            | Self::TrailersTooLarge { .. } => Status::REQUEST_HEADER_FIELDS_TOO_LARGE,
            Self::UnsupportedTransferCoding => Status::NOT_IMPLEMENTED,
            Self::UnsupportedVersion { .. } => Status::HTTP_VERSION_NOT_SUPPORTED,
            _ => Status::BAD_REQUEST,
        }
    }
}

impl TryFrom<u16> for Status {
    type Error = HttpError;

    fn try_from(code: u16) -> Result<Self, HttpError> {
        Self::new(code)
    }
}

impl From<Status> for u16 {
    fn from(status: Status) -> Self {
        status.0
    }
}

impl PartialEq<u16> for Status {
    #[inline]
    fn eq(&self, code: &u16) -> bool {
        self.0 == *code
    }
}

impl PartialEq<Status> for u16 {
    #[inline]
    fn eq(&self, status: &Status) -> bool {
        *self == status.0
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.reason() {
            "" => write!(f, "{}", self.0),
            reason => write!(f, "{} {reason}", self.0),
        }
    }
}
